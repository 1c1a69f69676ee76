shm_sources = files(
  'attach.cpp',
  'block_pool.cpp',
  'command.cpp',
  'connection.cpp',
  'connection_table.cpp',
  'directory.cpp',
  'driver.cpp',
  'errors.cpp',
  'event_set.cpp',
  'fallback.cpp',
  'ipc.cpp',
  'lifecycle.cpp',
  'listener.cpp',
  'peer_table.cpp',
  'poller.cpp',
  'reader.cpp',
  'shared.cpp',
  'socket.cpp',
  'transport.cpp',
  'writer.cpp',
)
core_sources += shm_sources
driver_flags += '-DBRAID_WITH_SHM'
