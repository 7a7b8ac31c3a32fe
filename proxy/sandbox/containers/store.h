/* The cache of container images. Any number of processes may use it at once.
 *
 *   containers/DIGEST/        one image, which never changes once it is there
 *   containers/names/HASH/    what a name led to last, and the draft of a pull under way */
#pragma once
#include "proxy/sandbox/common/container.h"
#include "proxy/sandbox/containers/source.h"

const char *containers_folder(void);

MUST_USE result containers_check_tools(struct problem *problem); /* those that a pull needs */

/* `reference` is what follows "oci:". One that could be either a path or a registry's name is a path only if
 * it is spelled like an archive and no image of that name is cached, so that a file which a task leaves
 * cannot take an image's place. */
MUST_USE result container_source(const char *reference, struct source *out, struct problem *problem);

/* Fetches and unpacks the image unless it is cached. A registry is asked only about a name that is not
 * cached, or if `refresh`. The image is held for as long as this process lives. */
MUST_USE result container_open(const char *reference, bool refresh, struct container *out,
                               struct problem *problem);

struct strings container_names(const char *digest);

/* False if a sandbox is using the image. */
bool container_remove(const char *digest);

void containers_sweep(void); /* removes names that lead nowhere, and what killed pulls have left */
