if not braid_group_dep.found()
  subdir_done()
endif

group_protocol_test = executable(
  'protocol-test',
  'cluster.cpp',
  'message_test.cpp',
  'parting_test.cpp',
  'protocol_test.cpp',
  link_with: group_core,
  include_directories: internal_includes,
  dependencies: [gtest_dep, braid_dep],
  override_options: ['optimization=0'],
)
test('group-protocol', group_protocol_test, suite: 'group', timeout: 300)
test('group-protocol-long', group_protocol_test, env: {'GROUP_SEEDS': '20000'}, suite: ['group', 'full'], timeout: 3600)

group_process_test = executable(
  'process-test',
  'forming_test.cpp',
  'living_test.cpp',
  'rooted_test.cpp',
  dependencies: [test_support_dep, braid_group_dep],
  override_options: ['optimization=0'],
)
foreach link, devices : {'udp': 'udp:lo', 'shm': 'shm'}
  test('group-' + link, group_process_test, env: {'BRAID_DEVICES': devices}, suite: 'group', timeout: 600)
endforeach

launched = executable('launched', 'launched.cpp', dependencies: braid_group_dep, override_options: ['optimization=0'])

survivors_agree = []
foreach rank : [0, 1, 3, 4, 5]
  survivors_agree += ['--expect', 'rank @0@ sees job: 0 1 5 3 4.'.format(rank)]
endforeach

# Each job spans two hosts, and runs under Debian's Open MPI 4, whose launcher has no groups, and under
# Open MPI 5, whose launcher has.
ring_job = ['--ranks', '8', '--expect', '10 laps of 8 ranks, whose sum is 28']
foreach mpi, way : {'debian': 'PMIx_Get finds', 'openmpi': 'PMIx_Group_construct joined'}
  scenario = ['--ranks', '6', '--reject', 'failed to join', '--reject', 'PMIX ERROR']
  if mpi == 'openmpi'
    scenario += '--launchers-pmix' # The ring has Debian's library talk to this launcher.
  endif
  jobs = {
    'ring': [ring_job, '--expect', way + ' 8 ranks', '--carried', 'udp=80', '--', ring],
    'subsets': [scenario, '--expect', way + ' 6 ranks', '--', launched, 'subsets'],
    'absence': [scenario, '--', launched, 'absence'],
    'unpublished': [scenario, '--', launched, 'unpublished'],
    'replacement': ['--ranks', '6', '--killed', '2', survivors_agree, '--', launched, 'replacement'],
  }
  # Contacts then travel between daemons, as between real hosts. Open MPI 5's do not start with only loopback.
  foreach name : mpi == 'debian' ? ['subsets', 'absence', 'unpublished'] : []
    jobs += {name + '-two-daemons': ['--daemons', '2', jobs[name]]}
  endforeach
  foreach name, job : jobs
    test(
      'group-@0@-@1@'.format(name, mpi),
      find_program(rigs / 'netns'),
      args: ['--', files('../mpi/job.py'), '--mpi', mpi, job],
      env: {'BRAID_DEVICES': 'shm,udp:wire0'},
      suite: 'group',
      timeout: 900,
    )
  endforeach
endforeach
