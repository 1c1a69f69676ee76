core_sources += files(
  'buffer.cpp',
  'timers.cpp',
)
