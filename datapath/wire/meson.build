core_sources += files(
  'address.cpp',
  'siphash.cpp',
)
