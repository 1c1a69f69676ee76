if not is_variable('braid_preload')
  subdir_done()
endif

# For any rig: `mpi_job`, then `mpi_preload`, the checks wanted (see job.py --help), '--' and the program.
mpi_job = find_program('job.py')
mpi_preload = ['--preload', braid_preload]
mpi_checks = files('checks.c')
netpipe_integrity = [
  ['--expect', 'Integrity check passed', '--reject', 'Integrity check failed'],
  ['--', 'NPopenmpi', '-i', '-n', '5', '-u', '1048576', '-o', '/dev/null'],
]

mpi_rig = find_program(rigs / 'netns')
on_wire = {'BRAID_DEVICES': 'udp:wire0'}
job_on_rig = ['--', mpi_job.full_path(), mpi_preload]
all_parts = ['--', mpi_checks, 'point-to-point', 'collectives', 'one-sided']

# Name: the rig's arguments and the job's.
jobs = {
  'netpipe-loss': [['--loss', '50'], ['--carried', 'udp=10000000', '--resent', netpipe_integrity]],
}

foreach link, setup : {
  'shm': {'rig': ['--hosts', '1'], 'checks': []},
  'udp': {'rig': ['--loss', '10'], 'checks': ['--resent']},
}
  checks = setup['checks'] + ['--carried', link + '=2000000']
  hpcc = ['--limit', '800', '--input', files('hpccinf.txt'), '--expect', 'Success=1', '--', 'hpcc']
  jobs += {'hpcc-' + link: [setup['rig'], checks + hpcc]}
  foreach mpi : ['openmpi', 'mpich']
    jobs += {
      mpi + '-' + link: [setup['rig'], checks + ['--mpi', mpi, '--expect', 'one-sided passed', all_parts]],
      mpi + '-sessions-' + link: [
        setup['rig'],
        checks + ['--mpi', mpi, '--expect', 'sessions passed', '--', mpi_checks, 'sessions'],
      ],
    }
  endforeach
endforeach

foreach name, job : jobs
  test(
    'mpi-' + name,
    mpi_rig,
    args: [job[0], job_on_rig, job[1]],
    env: name.endswith('shm') ? {'BRAID_DEVICES': 'shm'} : on_wire,
    suite: 'mpi',
    is_parallel: false,
    timeout: 900,
  )
endforeach

# No device is named: each rank must choose shared memory for its neighbour and the wire for the others.
test(
  'mpi-shm-and-udp',
  mpi_rig,
  args: [
    ['--loss', '10', job_on_rig, '--ranks', '4', '--carried', 'shm=2000000', '--carried', 'udp=2000000'],
    ['--expect', 'one-sided passed', all_parts],
  ],
  env: {'BRAID_DEVICES': ''},
  suite: 'mpi',
  is_parallel: false,
  timeout: 900,
)

# On 4 hosts, each rank sends each other one a block of 80,000 bytes, among smaller ones.
foreach suites : [['mpi'], ['mpi', 'full']]
  ranks = 'full' in suites ? 32 : 8
  neighbours = ranks / 4 - 1
  test(
    'mpi-all-to-all-@0@'.format(ranks),
    mpi_rig,
    args: [
      ['--hosts', '4', job_on_rig, '--ranks', ranks.to_string(), '--cores', '2', '--limit', '800'],
      ['--carried', 'shm=@0@'.format(ranks * neighbours * 80000)],
      ['--carried', 'udp=@0@'.format(ranks * (ranks - 1 - neighbours) * 80000)],
      ['--expect', 'all-to-all passed', '--', mpi_checks, 'all-to-all'],
    ],
    env: {'BRAID_DEVICES': 'shm,udp:wire0'},
    suite: suites,
    is_parallel: false,
    timeout: 900,
  )
endforeach

test(
  'fi-pingpong-loss',
  mpi_rig,
  args: ['--loss', '50', '--', files('pingpong.py'), provider_build_dir],
  env: on_wire,
  depends: braid_provider,
  suite: 'mpi',
  is_parallel: false,
  timeout: 300,
)

# Each rank is on another host of the EFA model, and no device is named.
foreach mpi : is_disabler(efa_model_lib) ? [] : ['openmpi', 'mpich']
  test(
    'mpi-@0@-efa-model'.format(mpi),
    mpi_rig,
    args: [
      ['--', files('../efa/on-model'), braid_tool, 'system', '--require', 'rdma_reads', job_on_rig],
      ['--mpi', mpi, '--carried', 'efa=2000000', '--expect', 'one-sided passed', all_parts],
    ],
    env: {'BRAID_DEVICES': ''},
    depends: [efa_model_lib, braid_provider],
    suite: 'mpi',
    is_parallel: false,
    timeout: 900,
  )
endforeach

if is_disabler(braid_tool)
  subdir_done()
endif

readme = '.test_the_readmes_command_runs_on_two_hosts'
launch_tests = {
  'launch': [
    ['OpenMpi4' + readme, 'OpenMpi5' + readme, 'Mpich' + readme],
    'OpenMpi4.test_a_dynamic_window_reaches_another_host',
    'Mpich.test_a_job_that_is_all_on_other_hosts_is_known_to_use_braid',
    'Mpich.test_a_job_that_never_uses_braid_is_reported_once_wherever_it_runs',
    'Mpich.test_the_programs_arguments_are_left_alone',
    'Mpich.test_a_name_that_a_shell_would_expand_is_not_forwarded',
    'Mpich.test_ranks_of_one_host_share_a_window',
  ],
  'launch-openmpi-4': 'OpenMpi4',
  'launch-openmpi-5': 'OpenMpi5',
  'launch-mpich': 'Mpich',
  'launch-mpich-ucx': 'MpichOnUcx',
  'launch-intel-mpi': 'IntelMpi',
  'launch-slurm': 'Slurm',
}
foreach name, classes : launch_tests
  test(
    'mpi-' + name,
    files('launch_test.py'),
    args: [meson.project_build_root(), classes],
    depends: [braid_tool, braid_preload],
    suite: name == 'launch' ? 'mpi' : ['mpi', 'full'],
    is_parallel: false,
    timeout: 900,
  )
endforeach

fault_tests = {
  'faults': [
    'RollCall',
    'OpenMpi4.test_a_rank_without_the_preload',
    'OpenMpi5.test_a_blocked_port',
    'OpenMpi5.test_a_lost_answer_is_mentioned_only_if_the_job_fails',
    'OpenMpi5.test_a_wrong_job_key',
    'Mpich.test_a_blocked_port',
    'Mpich.test_a_rank_without_the_preload',
  ],
  'faults-openmpi-4': 'OpenMpi4',
  'faults-openmpi-5': 'OpenMpi5',
  'faults-mpich': 'Mpich',
}
foreach name, classes : fault_tests
  test(
    'mpi-' + name,
    mpi_rig,
    args: ['--', files('../rigs/cluster', 'faults_test.py'), meson.project_build_root(), classes],
    depends: [braid_tool, braid_preload],
    suite: name == 'faults' ? 'mpi' : ['mpi', 'full'],
    is_parallel: false,
    timeout: 900,
  )
endforeach
