core_sources += files(
  'domain.cpp',
  'endpoint.cpp',
  'event_loop.cpp',
  'gate.cpp',
  'keeper.cpp',
  'system.cpp',
  'waitable.cpp',
  'waiting.cpp',
  'watch.cpp',
)
