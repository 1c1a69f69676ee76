# What every driver needs. A test of one driver links these and no datapath.
driver_base_sources = files('address.cpp', 'driver.cpp', 'fork.cpp', 'locator.cpp', 'log.cpp', 'text.cpp')
driver_base_sources += files('socket_watcher.cpp')
core_sources += driver_base_sources
core_sources += files('options.cpp', 'packet_pool.cpp', 'selection.cpp', 'capture/file.cpp', 'capture/link.cpp')
core_sources += files('device_spec.cpp', 'gpus.cpp', 'opening.cpp', 'placement.cpp', 'sysfs.cpp', 'topology.cpp')
core_sources += files('memory_monitor.cpp', 'registration.cpp', 'registration_cache.cpp')
core_sources += files('ip/address.cpp', 'ip/discovery.cpp', 'ip/interfaces.cpp', 'ip/netlink.cpp', 'ip/ranking.cpp')
core_sources += files('host_name.cpp', 'ip/route.cpp', 'routing.cpp')

device_memory_sources = files('device_memory.cpp')
subdir('cuda')
subdir('udp')
subdir('shm')
subdir('dpdk')
