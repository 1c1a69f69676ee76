verbs_dep = dependency('libibverbs', required: get_option('verbs'))
if not verbs_dep.found()
  subdir_done()
endif

core_deps += verbs_dep

# What efa/ builds on too.
core_sources += files(
  'adapter.cpp',
  'address_handles.cpp',
  'async_events.cpp',
  'channel.cpp',
  'context.cpp',
  'errors.cpp',
  'port_events.cpp',
  'registrations.cpp',
)

core_sources += files(
  'addressing.cpp',
  'driver.cpp',
  'flow_labels.cpp',
  'hca_port.cpp',
  'link.cpp',
  'link_port.cpp',
  'options.cpp',
  'queues.cpp',
  'rc_backoff.cpp',
  'rc_initiator.cpp',
  'rc_responder.cpp',
  'ud_receiver.cpp',
  'ud_sender.cpp',
)
driver_flags += '-DBRAID_WITH_VERBS'
