core_sources += files(
  'admission.cpp',
  'attach.cpp',
  'command.cpp',
  'driver.cpp',
  'errors.cpp',
  'inbox.cpp',
  'outbound.cpp',
  'outbox.cpp',
  'ring.cpp',
  'shared.cpp',
  'socket.cpp',
  'tripwire.cpp',
  'watch.cpp',
)
driver_flags += '-DBRAID_WITH_SHM'
