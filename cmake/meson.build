# Meson's cmake module would make CMake a need of the build.
cmake_values = {
  'version': meson.project_version(),
  'soversion': soversion,
  'libdir': get_option('prefix') / get_option('libdir'),
  'includedir': get_option('prefix') / get_option('includedir'),
  'has_group': braid_group_dep.found() ? 'TRUE' : 'FALSE',
}
foreach name : ['braid-config.cmake', 'braid-config-version.cmake']
  configure_file(
    input: name + '.in',
    output: name,
    configuration: cmake_values,
    install_dir: get_option('libdir') / 'cmake/braid',
  )
endforeach
