core_sources += files('all.cpp')
# Apart from that unit, since none of it is on the data path.
core_sources += files('inspect/board.cpp', 'inspect/reader.cpp', 'inspect/snapshot.cpp')
