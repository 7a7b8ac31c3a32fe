bailiff_library(sandbox PACKAGES libseccomp jansson)

# The agent runs where none of the host's libraries are, so it is static and never sanitized.
file(GLOB guest CONFIGURE_DEPENDS guest/*.c)
set(base arena buf bytes memory result)
list(TRANSFORM base REPLACE ".+" "${PROJECT_SOURCE_DIR}/base/\\0.c")
add_executable(agent ${guest} common/channel.c network/firewall.c network/forwarder.c
    network/network.c common/archive.c common/file_export.c common/export_nodes.c common/file_copy.c
    common/fuse_stream.c common/import_cache.c common/mux.c common/process.c
    common/repository.c common/tree.c ../store/descriptor_passing.c ${base})
bailiff_target(agent)
target_compile_options(agent PRIVATE -fno-sanitize=all -ffunction-sections)
target_link_options(agent PRIVATE -fno-sanitize=all -static -s -Wl,--gc-sections)
set_target_properties(agent PROPERTIES POSITION_INDEPENDENT_CODE OFF OUTPUT_NAME guest-agent)

add_library(shim MODULE shim/main.c)
add_library(qemu_shim MODULE shim/qemu.c)
foreach(library shim qemu_shim)
    bailiff_target(${library})
    target_compile_options(${library} PRIVATE -fno-sanitize=all)
    target_link_options(${library} PRIVATE -fno-sanitize=all -s)
    bailiff_embed(bailiff_sandbox ${library} ${CMAKE_CURRENT_BINARY_DIR}/lib${library}.so)
endforeach()

add_dependencies(bailiff_sandbox agent shim qemu_shim)
bailiff_embed(bailiff_sandbox agent ${CMAKE_CURRENT_BINARY_DIR}/guest-agent)
bailiff_embed(bailiff_sandbox certifi_redirect data/certifi_redirect.py)
bailiff_embed(bailiff_sandbox ca_places data/ca_places.txt)
bailiff_embed(bailiff_sandbox etc_list data/etc.txt)
bailiff_embed(bailiff_sandbox git_keys data/git_keys.txt)
bailiff_embed(bailiff_sandbox image_script data/image.sh)
bailiff_embed(bailiff_sandbox git_operations data/git_operations.txt)
bailiff_embed(bailiff_sandbox notable_list data/notable.txt)
bailiff_embed(bailiff_sandbox git_credential data/git-credential.sh)
bailiff_embed(bailiff_sandbox toolchains_yaml data/toolchains.yaml)
foreach(profile common claude codex gemini)
    bailiff_embed(bailiff_sandbox profile_${profile} agents/${profile}.yaml)
endforeach()
bailiff_embed(bailiff_sandbox work_key_files data/key_files.txt)
