core_sources += files('api.cpp', 'client.cpp', 'core.cpp', 'server.cpp')
