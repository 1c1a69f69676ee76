device_memory_sources += files('allocation.cpp', 'context.cpp', 'library.cpp', 'stream.cpp')
core_sources += device_memory_sources
