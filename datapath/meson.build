core_sources += files('base/buffer.cpp', 'base/timers.cpp')
core_sources += files('wire/packet.cpp', 'wire/siphash.cpp')
core_sources += files('packet/reassembly.cpp', 'packet/receiver.cpp', 'packet/send_queue.cpp')
core_sources += files('srd/congestion.cpp', 'srd/loss.cpp', 'srd/paths.cpp', 'srd/sender.cpp')
core_sources += files('nic/failover.cpp', 'nic/sender.cpp')
core_sources += files(
  'net/connection.cpp',
  'net/connector.cpp',
  'net/endpoint_links.cpp',
  'net/first_rail.cpp',
  'net/identity.cpp',
  'net/lifecycle.cpp',
  'net/network.cpp',
  'net/probes.cpp',
  'net/rail_health.cpp',
  'net/rails.cpp',
  'net/receive.cpp',
  'net/scheduler.cpp',
)
core_sources += files('memory/handles.cpp', 'memory/regions.cpp')
core_sources += files(
  'message/address_book.cpp',
  'message/aliases.cpp',
  'message/arrivals.cpp',
  'message/atomics.cpp',
  'message/completions.cpp',
  'message/connection_manager.cpp',
  'message/connections.cpp',
  'message/contexts.cpp',
  'message/copier.cpp',
  'message/dispatch.cpp',
  'message/engine.cpp',
  'message/exports.cpp',
  'message/flow_control.cpp',
  'message/matcher.cpp',
  'message/notices.cpp',
  'message/one_sided.cpp',
  'message/operations.cpp',
  'message/peers.cpp',
  'message/receiver.cpp',
  'message/rendezvous.cpp',
  'message/sender.cpp',
  'message/shared_receives.cpp',
  'message/statistics.cpp',
  'message/target.cpp',
  'message/transmit.cpp',
  'message/windows.cpp',
)
core_sources += files(
  'progress/domain.cpp',
  'progress/domain_lock.cpp',
  'progress/endpoint.cpp',
  'progress/inert.cpp',
  'progress/local_probe_link.cpp',
  'progress/prober.cpp',
  'progress/progress_thread.cpp',
  'progress/system.cpp',
  'progress/transports.cpp',
  'progress/wait_descriptor.cpp',
  'progress/waitable.cpp',
  'progress/waiting.cpp',
)
core_sources += files(
  'inspect/foreign_descriptor.cpp',
  'inspect/reader.cpp',
  'inspect/snapshot.cpp',
  'inspect/statistics_segment.cpp',
)
core_sources += files(
  'api/address.cpp',
  'api/completion.cpp',
  'api/domain.cpp',
  'api/endpoint.cpp',
  'api/format.cpp',
  'api/memory.cpp',
  'api/probe.cpp',
  'api/settings.cpp',
  'api/shared_receive_queue.cpp',
  'api/status.cpp',
  'api/wait_set.cpp',
)
