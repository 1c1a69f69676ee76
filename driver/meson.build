core_sources += files('locator.cpp', 'log.cpp', 'packet_pool.cpp', 'text.cpp')

subdir('udp')
subdir('shm')
subdir('dpdk')
