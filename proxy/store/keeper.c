#include "proxy/store/keeper.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <unistd.h>

int keeper_open(const char *path, int flags, mode_t mode)
{
    return open(path, flags | O_CLOEXEC, mode);
}

DIR *keeper_opendir(const char *path)
{
    return opendir(path);
}

int keeper_stat(const char *path, struct stat *status)
{
    return stat(path, status);
}

int keeper_watch(int inotify, const char *path, uint32_t mask)
{
    return inotify_add_watch(inotify, path, mask);
}

int keeper_mkdir(const char *path, mode_t mode)
{
    return mkdir(path, mode);
}

int keeper_rename(const char *from, const char *to)
{
    return rename(from, to);
}

int keeper_link(const char *from, const char *to)
{
    return link(from, to);
}

int keeper_unlink(const char *path)
{
    return unlink(path);
}
