core_sources += files(
  'driver.cpp',
  'link.cpp',
  'port_group.cpp',
  'port_range.cpp',
  'port_set.cpp',
  'receiver.cpp',
  'sender.cpp',
  'socket.cpp',
)
driver_flags += '-DBRAID_WITH_UDP'
