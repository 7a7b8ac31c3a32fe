#include "proxy/sandbox/containers/source.h"

#include "base/encoding.h"
#include "base/hash.h"
#include "base/host.h"
#include "proxy/sandbox/common/tree.h"
#include "proxy/sandbox/containers/tool.h"
#include "proxy/sandbox/plan.h"
#include "proxy/store/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define REFERENCE_MAX 512
#define MANIFEST_SECONDS 120
#define MANIFEST_MAX (4 * MIB)
#define REFERENCE_BYTES "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-:/@[]"
#define LINK "source" /* skopeo takes no path that has a colon */

/* Up to its tag or digest. */
static slice repository_of(const char *name)
{
    const char *last = strrchr(name, '/');
    return slice_at(name, (size_t)(last - name) + strcspn(last, ":@"));
}

result source_of_registry(const char *reference, struct source *out, struct problem *problem)
{
    if (slice_starts(slice_of(reference), S("docker://")))
        reference += strlen("docker://");
    if (!ascii_is_alnum((uint8_t)*reference) && *reference != '[')
        return problem_set(problem, ERR_INVALID, "name an image, as in oci:python:3.12 or oci:./layout");
    if (reference[strspn(reference, REFERENCE_BYTES)] || strlen(reference) > REFERENCE_MAX)
        return problem_set(problem, ERR_INVALID, "that is neither an image's name nor a file here");
    slice rest = slice_of(reference), registry = slice_split(&rest, '/');
    bool has_registry =
        rest.len > 0 && (slice_contains(registry, S(".")) || slice_contains(registry, S(":")) ||
                         slice_equal(registry, S("localhost")));
    if (!has_registry) {
        registry = S("docker.io");
        rest = slice_of(reference);
    }
    bool is_official = slice_equal(registry, S("docker.io")) && !slice_contains(rest, S("/"));
    const char *name =
        process_format("%.*s/%s%.*s", SLICE_ARGS(registry), is_official ? "library/" : "", SLICE_ARGS(rest));
    slice repository = repository_of(name);
    const char *version = strchr(name, '@') ? strchr(name, '@') : name + repository.len;
    *out = (struct source){ process_format("%.*s%s", SLICE_ARGS(repository), *version ? version : ":latest"),
                            .tag = "", .stamp = "" };
    return OK;
}

result source_of_path(const char *reference, struct source *out, struct problem *problem)
{
    if (slice_starts(slice_of(reference), S("~/")) && host_home())
        reference = process_format("%s%s", host_home(), reference + 1);
    /* The tag of an archive from `docker save` may hold colons too. */
    char *path = process_format("%s", reference), real[PATH_MAX];
    while (!realpath(path, real)) {
        if (errno != ENOENT || !strchr(path, ':'))
            return problem_set(problem, ERR_MISSING, "%s: %s", path, strerror(errno));
        *strrchr(path, ':') = '\0';
    }
    const char *tag = reference + strlen(path);
    struct stat status;
    if ((stat(process_format("%s/index.json", real), &status) != 0 && stat(real, &status) != 0) ||
        !S_ISREG(status.st_mode))
        return problem_set(problem, ERR_INVALID, "%s is neither an archive nor an OCI layout's folder", path);
    *out = (struct source){
        process_format("%s%s", real, tag),
        process_format("%s", real),
        tag,
        process_format("%ju %jd %jd.%09ld", (uintmax_t)status.st_ino, (intmax_t)status.st_size,
                       (intmax_t)status.st_ctim.tv_sec, status.st_ctim.tv_nsec),
    };
    return OK;
}

/* As for Docker, a registry on this machine needs no TLS. */
static bool is_on_loopback(const struct source *source)
{
    slice rest = slice_of(source->name);
    struct host host;
    uint16_t port;
    return !source->path && !failed(authority_parse(slice_split(&rest, '/'), &host, &port, NULL)) &&
           host_is_loopback(&host);
}

static result read_digest(const struct source *source, const char *folder, const char **digest,
                          struct problem *problem)
{
    const char *path = process_format("%s/manifest", folder);
    CLEANUP(descriptor_close) int output = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    need(output >= 0, "cannot write in %s", folder);
    struct strings words = { 0 };
    STRINGS_ADD(&words, "skopeo", "--tmpdir", folder);
    if (!source->path)
        strings_push(&words, process_format("--command-timeout=%ds", MANIFEST_SECONDS));
    STRINGS_ADD(&words, "inspect", "--raw");
    if (is_on_loopback(source))
        strings_push(&words, "--tls-verify=false");
    strings_push(&words, source->address);
    TRY(tool_run(&(struct tool){ words.items, folder, .output = output }, problem));
    CLEANUP(buf_free) struct buf manifest = { 0 };
    TRY(file_read(path, MANIFEST_MAX, &manifest, problem));
    struct digest sum = hash_sha256(buf_slice(&manifest));
    char *hex = process_alloc(2 * sizeof sum + 1, 1);
    hex_write(digest_slice(&sum), hex);
    *digest = hex;
    return OK;
}

static result identify_path(struct source *source, const char *folder, const char **digest,
                            struct problem *problem)
{
    need(symlink(source->path, process_format("%s/" LINK, folder)) == 0, "cannot write in %s", folder);
    bool is_layout = tree_has(AT_FDCWD, process_format("%s/index.json", source->path));
    source->address = process_format("%s:" LINK "%s", is_layout ? "oci" : "oci-archive", source->tag);
    result outcome = read_digest(source, folder, digest, problem);
    if (!failed(outcome) || is_layout)
        return outcome;
    source->address = process_format("docker-archive:" LINK "%s", source->tag);
    return failed(read_digest(source, folder, digest, NULL)) ? outcome : OK;
}

result source_identify(struct source *source, const char *folder, const char **digest,
                       struct problem *problem)
{
    if (source->path)
        return identify_path(source, folder, digest, problem);
    source->address = process_format("docker://%s", source->name);
    TRY(read_digest(source, folder, digest, problem));
    const char *pinned = strstr(source->name, "@sha256:");
    if (pinned && strcmp(pinned + strlen("@sha256:"), *digest) != 0)
        return problem_set(problem, ERR_INVALID, "the registry sent a manifest with another digest");
    /* The tag may move before the copy starts. */
    source->address =
        process_format("docker://%.*s@sha256:%s", SLICE_ARGS(repository_of(source->name)), *digest);
    return OK;
}

result source_fetch(const struct source *source, const char *folder, struct problem *problem)
{
    struct strings words = { 0 };
    /* skopeo checks signatures as the host's policy asks, but a layout cannot hold them. umoci knows no zstd.
     * A layer that is not in gzip yet is only wrapped in it, since it is unpacked next. */
    STRINGS_ADD(&words, "skopeo", "--tmpdir", folder, "copy", "--remove-signatures", "--retry-times=2",
                "--dest-compress-format=gzip", "--dest-compress-level=0");
    if (is_on_loopback(source))
        strings_push(&words, "--src-tls-verify=false");
    STRINGS_ADD(&words, source->address, "oci:" SOURCE_LAYOUT ":" SOURCE_TAG);
    TRY(tool_run(&(struct tool){ words.items, folder }, problem));
    struct source now;
    if (source->path &&
        (failed(source_of_path(source->name, &now, NULL)) || strcmp(now.stamp, source->stamp) != 0))
        return problem_set(problem, ERR_INVALID, "it changed while it was being read");
    return OK;
}
