core_sources += files('all.cpp')
