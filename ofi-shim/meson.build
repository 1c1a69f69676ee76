libfabric_dep = dependency('libfabric', version: '>=1.17', required: get_option('ofi'))
if not libfabric_dep.found()
  subdir_done()
endif

provider_sources = files(
  'address_format.cpp',
  'address_vector.cpp',
  'atomics.cpp',
  'attributes.cpp',
  'bindings.cpp',
  'completion_queue.cpp',
  'connection.cpp',
  'counter.cpp',
  'device_list.cpp',
  'domain.cpp',
  'domain_list.cpp',
  'endpoint.cpp',
  'errors.cpp',
  'event_queue.cpp',
  'fabric.cpp',
  'gpu_options.cpp',
  'info.cpp',
  'location.cpp',
  'memory_region.cpp',
  'messages.cpp',
  'nic.cpp',
  'nic_choice.cpp',
  'passive_endpoint.cpp',
  'peek.cpp',
  'placement.cpp',
  'poll_set.cpp',
  'provider.cpp',
  'provider_options.cpp',
  'provider_variables.cpp',
  'rma.cpp',
  'scalable_endpoint.cpp',
  'shards.cpp',
  'shared_addresses.cpp',
  'shared_context.cpp',
  'survey.cpp',
  'unsupported_tables.cpp',
  'waiting.cpp',
)

# The build tree has the installed layout, so the preload finds the provider in either.
subdir('libfabric')

braid_preload = shared_library(
  'braid-preload',
  'preload.cpp',
  'preload/forwarding.cpp',
  'preload/libraries.cpp',
  'preload/mca.cpp',
  'preload/mpi_settings.cpp',
  'preload/nccl.cpp',
  'preload/process.cpp',
  'preload/text.cpp',
  'preload/usage.cpp',
  include_directories: internal_includes,
  cpp_args: ['-fno-exceptions'],
  gnu_symbol_visibility: 'inlineshidden',
  link_args: [
    '-Wl,-z,nodelete', # It may have an exit handler.
    '-Wl,--version-script=' + meson.current_source_dir() / 'preload/exports.map',
  ],
  link_depends: [provider_alias, 'preload/exports.map'],
  install: true,
)

subdir('modulefile')
