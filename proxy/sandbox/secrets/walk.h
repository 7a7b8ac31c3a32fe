/* Lists the key files in a folder. It reads names only, and follows no link to a folder. */
#pragma once
#include "proxy/sandbox/common/process.h"
#include "proxy/sandbox/secrets/key_files.h"

struct key_path {
    const char *path; /* absolute, with no link in it; for a link, where that leads */
    enum key_format format;
    bool is_in_git_dir;
    const char *named_by; /* the link or .pub file whose name gave the format; NULL if its own did */
};

struct key_paths {
    struct key_path *items;
    size_t count, room;
    struct strings locked; /* folders whose permissions kept the search out */
};

void key_paths_find(const char *top, bool top_is_git_dir, struct key_paths *found);

/* Those in the folder of `file` alone. A neighbour, such as a link or a public key, may show what it is. */
void key_paths_find_beside(const char *file, struct key_paths *found);
