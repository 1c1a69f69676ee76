verbs_dep = dependency('libibverbs', required: get_option('verbs'))
if not verbs_dep.found()
  subdir_done()
endif

core_deps += verbs_dep

# What efa/ builds on too.
core_sources += files('adapter.cpp', 'address_handles.cpp', 'channel.cpp', 'errors.cpp', 'registrations.cpp')
