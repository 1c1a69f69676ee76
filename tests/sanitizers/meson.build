# The product, compiled once more by Clang with AddressSanitizer, UBSan and the counters that guide a fuzzer.
# Test programs are not compiled again: their objects are linked with it. See docs/testing.md.
clang = find_program('clang++-19', required: get_option('tests'))
has_sanitizers = clang.found() and run_command(
  [clang, '-fsyntax-only', '-xc++', '-include', 'sanitizer/asan_interface.h', '/dev/null'],
  check: false,
).returncode() == 0
get_option('tests').require(has_sanitizers, error_message: 'the sanitizers need libclang-rt-19-dev')
if not has_sanitizers
  subdir_done()
endif

fs = import('fs')
# The vptr check needs every class's type information to be exported.
sanitize = ['-fsanitize=address,undefined', '-fno-sanitize=vptr', '-fno-sanitize-recover=all']
clang_compile = [
  [clang, sanitize, '-fsanitize-coverage=inline-8bit-counters,pc-table,trace-cmp', '-std=c++20', '-O1'],
  ['-gline-tables-only', '-fno-omit-frame-pointer', '-fPIC', '-pthread', '-w', '-D_GLIBCXX_ASSERTIONS'],
  # Calls are left to the linker, so that tests/fuzz can replace a function.
  ['-fsemantic-interposition'],
  ['-DBRAID_VERSION="@0@"'.format(meson.project_version()), driver_flags],
  ['-I' + meson.project_source_root(), '-I' + meson.project_source_root() / 'include'],
  ['-MD', '-MF', '@DEPFILE@', '-o', '@OUTPUT@'],
]
precompiled = custom_target(
  input: pch,
  output: 'precompiled.pch',
  depfile: 'precompiled.d',
  command: [clang_compile, '-fpch-instantiate-templates', '-xc++-header', '@INPUT@'],
)

sanitized_sources = {
  'core': core_sources + files('../../drivers.cpp', 'format_to.cpp'),
  'provider': get_variable('provider_sources', []),
  'sim-buffers': files('../sim/buffer.cpp'), # It poisons the buffers that have completed.
}
sanitized = {}
foreach part, sources : sanitized_sources
  objects = []
  foreach source : sources
    name = '@0@-@1@'.format(fs.name(fs.parent(source)), fs.stem(source))
    objects += custom_target(
      input: source,
      output: name + '.o',
      depfile: name + '.d',
      command: [clang_compile, '-include-pch', precompiled, '-c', '@INPUT@'],
    )
  endforeach
  sanitized += {part: objects}
endforeach

sanitized_link = [clang, sanitize, '-pthread', '-o', '@OUTPUT@', '@INPUT@']
sanitized_link += ['-Wl,--as-needed', '-lfmt', '-lnuma', '-lisal']
foreach library, name : {'-libverbs': 'verbs_dep', '-lefa': 'efa_dep', '-lfabric': 'libfabric_dep'}
  sanitized_link += get_variable(name).found() ? [library] : []
endforeach

sanitizer_support = static_library(
  'sanitizer-support',
  'faults_test.cpp',
  'format_to.cpp', # Only so that the linters see it.
  'options.cpp',
  cpp_args: '-fsanitize=address',
  dependencies: [test_support_dep, braid_dep],
  override_options: ['optimization=0'],
)

# For each program: its normal build, the sanitized objects, and its archives. The sanitized objects are linked
# first, because the linker keeps the first copy of an inline function.
programs = {
  'unit': [unit_tests, sanitized['core'], []],
  'sim': [sim_tests, [sanitized['core'], sanitized['sim-buffers']], simulator],
  'link-contract': [link_contract, sanitized['core'], [link_rig, allocation_counter]],
  'shm-transport': [shm_transport_test, sanitized['core'], [shm_support, test_support, allocation_counter]],
  'aliases': [aliases_test, sanitized['core'], [test_support]],
  'conformance': [
    conformance,
    [sanitized['core'], sanitizer_support.extract_objects('faults_test.cpp')],
    [test_support, allocation_counter],
  ],
}
if is_variable('gpu_rigs')
  programs += {
    'gpu-transfers': [gpu_transfers, sanitized['core'], [gpu_support, test_support]],
    'gpu-stand-in': [gpu_stand_in_test, sanitized['core'], [gpu_support, test_support]],
  }
endif
if libfabric_dep.found()
  programs += {'ofi': [ofi_suite, [], test_support]}
endif
asan = {}
foreach name, program : programs
  objects = [program[0].extract_all_objects(recursive: false), sanitizer_support.extract_objects('options.cpp')]
  asan += {
    name: custom_target(
      input: [program[1], objects, program[2]],
      output: name,
      command: [sanitized_link, '-lrapidcheck', '-lgtest_main', '-lgtest'],
    ),
  }
endforeach

on_udp = {'BRAID_DEVICES': 'udp:lo'}

# These measure time, or memory as glibc's allocator holds it.
measuring = ':'.join(
  '*.Full*',
  'Scale.*',
  'Waits.Idle*',
  'ProgressThread.TakesOverWithin*',
  'Flood.MemoryLevelsOff*',
  'Guest.APeerNeverContacted*',
  'Guest.SteadyTraffic*',
)
all_but_measuring = '--gtest_filter=-' + measuring
long_scenes = ':'.join(
  'Strangers.*:Flows.*',
  '*Incast.*:Paths.*:Reordering.*:RandomLoss.*:Stalls.*:*Queue.*:Fairness.*:LongPath.*',
  'BesideTcp.*:TcpModel.*:ReceiveWindow.*',
)
# Each process spends a tenth of a second starting libfabric.
ofi_transfers = '--gtest_filter=Messages.*:Rma.*:Atomics.*'

# Name: the environment and the command. Those whose names start with 'full' are in that suite.
asan_runs = {
  'unit': [{}, [asan['unit']]],
  'sim-programs': [{'SIM_SEEDS': '25'}, [asan['sim'], '--gtest_filter=Programs.*']],
  'sim-scenes': [{'SIM_SEEDS': '1'}, [asan['sim'], all_but_measuring + ':Programs.*:' + long_scenes]],
  'full-sim-programs': [{}, [asan['sim'], '--gtest_filter=Programs.*']],
  'full-sim-scenes': [{'SIM_SEEDS': '1'}, [asan['sim'], '--gtest_filter=' + long_scenes]],
  'link-udp': [on_udp, [asan['link-contract']]],
  'transport-shm': [{}, [asan['shm-transport'], '--gtest_filter=-Cost.*:Crowd.*:*AnotherUser*:*LockNoMore*']],
  'endpoint-udp': [on_udp, [asan['conformance'], all_but_measuring]],
  'endpoint-shm': [on_shm, [asan['conformance'], all_but_measuring]],
  'aliases': [{}, [rigs / 'netns', '--rails', '2', '--', asan['aliases']]],
  'full-endpoint-udp-lossy': [
    {'BRAID_DEVICES': 'udp:wire0'},
    [rigs / 'netns', '--hosts', '4', '--loss', '50', '--', asan['conformance'], all_but_measuring],
  ],
}
asan_needs = []

if libfabric_dep.found()
  asan_needs += custom_target(
    input: [sanitized['core'], sanitized['provider']],
    output: 'libbraid-fi.so',
    command: [sanitized_link, '-shared', '-Wl,-Bsymbolic,-z,nodelete'],
  )
  with_provider = {'FI_PROVIDER_PATH': meson.current_build_dir()}
  asan_runs += {
    'ofi-udp': [on_udp + with_provider, [asan['ofi'], '--gtest_filter=-*.Idles*']],
    'ofi-shm': [on_shm + with_provider, [asan['ofi'], ofi_transfers]],
  }
endif

if efa_dep.found() and cli11_dep.found() and json_dep.found()
  asan_needs += efa_model_lib
  foreach name, form : efa_forms
    on_model = [files('../efa/on-model'), braid_tool, form[1], '--']
    asan_runs += {
      'link-efa-' + name: [form[0], [on_model, asan['link-contract']]],
      (name == 'direct' ? '' : 'full-') + 'endpoint-efa-' + name: [
        form[0],
        [on_model, asan['conformance'], all_but_measuring],
      ],
    }
    if name == 'direct' and libfabric_dep.found()
      asan_runs += {'ofi-efa': [form[0] + with_provider, [on_model, asan['ofi'], ofi_transfers]]}
    endif
  endforeach
endif

# The stand-in is not sanitized.
if is_variable('gpu_rigs')
  asan_needs += gpu_model_lib
  asan_runs += {
    'gpu-transfers-shm': [on_shm, [on_stand_in, '--', asan['gpu-transfers']]],
    'gpu-held-shm': [on_shm, [on_stand_in, '--', asan['gpu-stand-in'], '--gtest_filter=Ipc.*']],
    'gpu-held-udp': [on_udp, [on_stand_in, '--', asan['gpu-stand-in'], '--gtest_filter=Copies.*']],
    'gpu-nic': [on_srd, [on_efa, '--', asan['gpu-stand-in'], '--gtest_filter=OnEfa*']],
    'full-gpu-transfers-efa': [on_srd, [on_efa, '--', asan['gpu-transfers']]],
  }
endif

# DPDK and the module that calls it are not sanitized. The frames, the port and the link are.
if dpdk_dep.found()
  asan_needs += dpdk_module
  dpdk_env = dpdk_rigs['af-packet-lossy'][1] + dpdk_search
  on_switch = [rigs / 'netns', dpdk_rigs['af-packet-lossy'][0], '--hosts', '4', '--']
  asan_runs += {
    'link-dpdk': [dpdk_env, [on_switch, asan['link-contract'], '--gtest_filter=Contract.*']],
    'full-endpoint-dpdk': [dpdk_env, [on_switch, asan['conformance'], dpdk_basics + '-' + measuring]],
  }
endif

if verbs_dep.found()
  asan_runs += {'full-link-verbs': [{}, [rigs / 'softroce', '--', asan['link-contract']]]}
endif

env_program = find_program('env')
foreach name, run : asan_runs
  test(
    'asan-' + name,
    env_program,
    args: run[1],
    env: run[0] + {'RIG_SLOW': '3'},
    depends: asan_needs,
    suite: name.startswith('full') ? ['sanitizers', 'full'] : ['sanitizers'],
    timeout: 1800,
  )
endforeach

# Each sanitizer must report a fault that is planted in the very program that it otherwise passes.
expect_report = find_program('expect-report')
foreach fault, report : {
  'AReceiveBufferIsFreed': 'AddressSanitizer: heap-use-after-free',
  'APooledObjectIsUsedLate': 'AddressSanitizer: use-after-poison',
  'APooledBufferIsUsedLate': 'AddressSanitizer: use-after-poison',
  'APacketIsUsedLate': 'AddressSanitizer: use-after-poison',
  'AnOptionIsNoBool': 'is not a valid value for type',
  'AnEndpointIsLeaked': 'LeakSanitizer: detected memory leaks',
}
  test(
    'asan-reports-' + fault,
    expect_report,
    args: [fault, report, asan['conformance']],
    env: on_udp,
    suite: 'sanitizers',
    timeout: 300,
  )
endforeach
test(
  'tsan-reports-TwoThreadsShareASingleThreadedDomain',
  expect_report,
  args: [
    ['TwoThreadsShareASingleThreadedDomain', 'ThreadSanitizer: data race'],
    [files('../endpoint/tsan'), meson.project_build_root() / 'tsan'],
  ],
  env: on_udp,
  suite: 'sanitizers',
  timeout: 1200,
)

if not is_disabler(braid_tool) and braid_group_dep.found()
  test(
    'asan-full-tools-and-groups',
    find_program('tools'),
    args: meson.project_build_root() / 'asan',
    suite: ['sanitizers', 'full'],
    timeout: 3600,
    is_parallel: false,
  )
endif
