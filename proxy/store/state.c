#include "proxy/store/state.h"

#include "proxy/store/authority.h"
#include "proxy/store/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define FORMAT_FILE "format"
#define FORMAT "1"
#define SECRET_FILE "state.key"

enum {
    SECRET_BYTES = 32
};

static const char *home_folder(void)
{
    const char *home = getenv("HOME");
    if (home && home[0] == '/')
        return home;
    const struct passwd *user = getpwuid(geteuid());
    return user ? user->pw_dir : NULL;
}

result state_locate(const char *given, struct arena *arena, const char **path, struct problem *problem)
{
    const char *base = getenv("XDG_STATE_HOME");
    char absolute[PATH_MAX];
    if (given && given[0] == '\0')
        return problem_set(problem, ERR_INVALID, "--state needs a folder");
    if (given) {
        TRY(path_make_absolute(given, absolute, problem));
        *path = arena_text(arena, slice_of(absolute));
    } else if (base && base[0] == '/') {
        *path = arena_format(arena, "%s/bailiff", base);
    } else {
        base = home_folder();
        if (!base)
            return problem_set(problem, ERR_MISSING,
                               "there is no home folder to keep state in; give --state");
        *path = arena_format(arena, "%s/.local/state/bailiff", base);
    }
    return *path ? OK : problem_set(problem, ERR_MEMORY, "%s", error_text(ERR_MEMORY));
}

result state_file(const char *path, const char *name, char out[PATH_MAX], struct problem *problem)
{
    if (snprintf(out, PATH_MAX, "%s/%s", path, name) >= PATH_MAX)
        return problem_set(problem, ERR_LIMIT, "%s: the path is too long", path);
    return OK;
}

/* Reads one of the folder's files, creating it with `initial` if it is missing. */
static result read_or_create(const char *folder, const char *name, slice initial, mode_t mode,
                             struct buf *out, struct problem *problem)
{
    char path[PATH_MAX];
    TRY(state_file(folder, name, path, problem));
    result outcome = file_read(path, KIB, out, problem);
    if (outcome.code != ERR_MISSING || initial.len == 0)
        return outcome;
    TRY(file_create(path, initial, mode, problem));
    return file_read(path, KIB, out, problem);
}

static result read_secret(const char *folder, slice initial, struct buf *secret, struct problem *problem)
{
    TRY(read_or_create(folder, SECRET_FILE, initial, 0600, secret, problem));
    if (secret->len != SECRET_BYTES)
        return problem_set(problem, ERR_INVALID, "%s/" SECRET_FILE ": damaged; restore it from a backup",
                           folder);
    return OK;
}

/* Undoes a `chmod -R a+r` that was meant for ca.pem. The group keeps its access, which Kubernetes sets. */
static void close_to_others(int folder, const char *path, const char *name)
{
    struct stat status;
    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(status.st_mode) ||
        !(status.st_mode & S_IRWXO))
        return;
    bool is_closed = fchmodat(folder, name, status.st_mode & (S_IRWXU | S_IRWXG), AT_SYMLINK_NOFOLLOW) == 0;
    fprintf(stderr, "bailiff: the key %s/%s %s; if another user may have read it, delete it for a new one\n",
            path, name, is_closed ? "was open to all users, and is now closed" : "is open to all users");
}

/* A key is always made before its `witness`, so this is not a first start. */
static void warn_if_lost(int folder, const char *path, const char *name, const char *witness,
                         const char *effect)
{
    if (faccessat(folder, witness, F_OK, 0) == 0 && faccessat(folder, name, F_OK, 0) != 0 && errno == ENOENT)
        fprintf(stderr, "bailiff: %s/%s is missing, so a new key replaces it: %s\n", path, name, effect);
}

static void check_keys(const char *path)
{
    static const char *const keys[] = { SECRET_FILE, AUTHORITY_PRIVATE_FILE, AUDIT_PRIVATE_FILE };
    CLEANUP(descriptor_close) int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return;
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        close_to_others(folder, path, keys[i]);
    warn_if_lost(folder, path, SECRET_FILE, AUTHORITY_PUBLIC_FILE,
                 "placeholders change, and earlier logs verify only with --public-key");
    warn_if_lost(folder, path, AUDIT_PRIVATE_FILE, AUDIT_PUBLIC_FILE,
                 "earlier logs verify only with your copy of the old " AUDIT_PUBLIC_FILE);
}

result state_open(const char *given, struct arena *arena, const char **path, struct problem *problem)
{
    TRY(state_locate(given, arena, path, problem));
    TRY(folder_make(*path, 0755, problem)); /* other users' programs read ca.pem */

    CLEANUP(buf_free) struct buf format = { 0 };
    TRY(read_or_create(*path, FORMAT_FILE, S(FORMAT "\n"), 0644, &format, problem));
    if (!slice_equal(slice_trim(buf_slice(&format)), S(FORMAT)))
        return problem_set(problem, ERR_INVALID,
                           "%s: not a state folder of format " FORMAT "; a later Bailiff may have made it",
                           *path);

    check_keys(*path);
    uint8_t fresh[SECRET_BYTES];
    random_fill(fresh, sizeof fresh);
    CLEANUP(buf_wipe) struct buf secret = { 0 };
    result outcome = read_secret(*path, slice_at(fresh, sizeof fresh), &secret, problem);
    explicit_bzero(fresh, sizeof fresh);
    return outcome;
}

result state_key(const char *path, const char *purpose, struct digest *out, struct problem *problem)
{
    CLEANUP(buf_wipe) struct buf secret = { 0 };
    TRY(read_secret(path, S(""), &secret, problem));
    *out = hash_hmac(buf_slice(&secret), slice_of(purpose));
    return OK;
}
