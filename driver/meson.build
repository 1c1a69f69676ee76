core_sources += files('driver.cpp', 'locator.cpp', 'log.cpp', 'packet_pool.cpp', 'selection.cpp', 'text.cpp')
core_sources += files('address.cpp', 'fork.cpp', 'options.cpp', 'capture/file.cpp', 'capture/link.cpp')
core_sources += files('ip/address.cpp', 'ip/interfaces.cpp')

subdir('udp')
subdir('shm')
subdir('dpdk')
