efa_feature = get_option('efa').require(verbs_dep.found(), error_message: 'EFA needs the verbs feature').require(
  host_machine.cpu_family() in ['x86_64', 'aarch64'],
  error_message: 'EFA hosts are x86-64 or arm64',
)
efa_dep = dependency('libefa', required: efa_feature)
if not efa_dep.found()
  subdir_done()
endif

core_deps += [efa_dep, cpp.find_library('dl', required: false)]
driver_flags += '-DBRAID_WITH_EFA'
core_sources += files(
  'copier.cpp',
  'driver.cpp',
  'immediates.cpp',
  'library.cpp',
  'link.cpp',
  'plan.cpp',
  'queue_pair.cpp',
  'routes.cpp',
  'vendor_status.cpp',
  'verbs_path.cpp',
)
