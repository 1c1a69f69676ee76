cli11_dep = dependency('CLI11', required: get_option('tools'))
json_dep = dependency('nlohmann_json', required: get_option('tools'))
braid_tool = disabler()
if not cli11_dep.found() or not json_dep.found()
  subdir_done()
endif

# Apart from the command, so that tests can run the measurements over a channel of their own.
perf_lib = static_library(
  'braid-perf',
  'cuda.cpp',
  'host.cpp',
  'perf/braid_channel.cpp',
  'perf/braid_tests.cpp',
  'perf/client.cpp',
  'perf/flows.cpp',
  'perf/html.cpp',
  'perf/job.cpp',
  braid_group_dep.found() ? 'perf/launcher.cpp' : 'perf/launcher_absent.cpp',
  libfabric_dep.found() ? 'perf/ofi_channel.cpp' : 'perf/ofi_absent.cpp',
  'perf/plot.cpp',
  'perf/progress.cpp',
  'perf/report.cpp',
  'perf/round.cpp',
  'perf/server.cpp',
  'perf/side.cpp',
  'perf/sweeps.cpp',
  'perf/table.cpp',
  'perf/tests.cpp',
  'perf/workspace.cpp',
  'sizes.cpp',
  'text.cpp',
  include_directories: include_directories('..'),
  dependencies: [braid_dep, braid_group_dep, fmt_dep, libfabric_dep.partial_dependency(compile_args: true)],
  cpp_pch: pch,
)
perf_dep = declare_dependency(
  link_with: perf_lib,
  include_directories: include_directories('..'),
  dependencies: [braid_dep, braid_group_dep, fmt_dep, threads_dep, dependency('dl')],
)

# braid ping and braid selftest. They spend their time in libbraid, so they are built to compile fast.
checking_lib = static_library(
  'braid-checking',
  'ping.cpp',
  'ping/diagnose.cpp',
  'ping/icmp_probe.cpp',
  'ping/measure.cpp',
  'selftest.cpp',
  'selftest/buffer.cpp',
  'selftest/lifetime_checks.cpp',
  'selftest/control_channel.cpp',
  'selftest/gpu_checks.cpp',
  'selftest/memory_checks.cpp',
  'selftest/message_checks.cpp',
  'selftest/network_checks.cpp',
  'selftest/progress_checks.cpp',
  'selftest/report.cpp',
  'selftest/sequence.cpp',
  'selftest/side.cpp',
  'selftest/supervisor.cpp',
  include_directories: include_directories('..'),
  dependencies: [braid_dep, fmt_dep, threads_dep],
  override_options: ['optimization=g'],
  cpp_pch: pch,
)

# The installed command finds libbraid under whatever prefix it is moved to.
to_libdir = '$ORIGIN'
foreach folder : get_option('bindir').split('/')
  to_libdir = to_libdir / '..'
endforeach

braid_tool = executable(
  'braid',
  'efa_model.cpp',
  'foreground.cpp',
  'info.cpp',
  'json.cpp',
  'launch.cpp',
  'main.cpp',
  'perf.cpp',
  'perf/pair.cpp',
  'perf/publish.cpp',
  'preload.cpp',
  'roll_call.cpp',
  'run.cpp',
  'stat.cpp',
  'stat/identity.cpp',
  'stat/monitor.cpp',
  'stat/wording.cpp',
  'watcher.cpp',
  link_with: checking_lib,
  dependencies: [perf_dep, cli11_dep, json_dep, dependency('dl')],
  install: true,
  install_rpath: to_libdir / get_option('libdir'),
  cpp_pch: pch,
)

install_data('wireshark/braid.lua', install_dir: get_option('datadir') / 'braid')
