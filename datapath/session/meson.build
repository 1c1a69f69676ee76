core_sources += files(
  'address_book.cpp',
  'directory.cpp',
  'handshake.cpp',
  'identity.cpp',
  'rails.cpp',
  'receive.cpp',
  'sessions.cpp',
  'transmit.cpp',
)
