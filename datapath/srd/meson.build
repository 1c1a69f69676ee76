core_sources += files(
  'congestion.cpp',
  'loss.cpp',
  'reassembly.cpp',
  'receiver.cpp',
  'sender.cpp',
)
