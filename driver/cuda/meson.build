core_sources += files('allocation.cpp', 'context.cpp', 'library.cpp', 'stream.cpp')
