core_sources += files(
  'address.cpp',
  'completion.cpp',
  'domain.cpp',
  'endpoint.cpp',
  'memory.cpp',
  'settings.cpp',
  'status.cpp',
  'wait_set.cpp',
)
