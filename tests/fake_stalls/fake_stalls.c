/* Preloaded into a program to make its disk or its look-ups hang. $STALL_CALL is "sync", "lookup"
 * for host names, or "user" for users and groups. Such a call blocks for as long as the file
 * $STALL_FILE exists, and says so in the log. With $STALL_UID, only that user's look-up does. */
#include <arpa/inet.h>
#include <dlfcn.h>
#include <grp.h>
#include <netdb.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static void stall(const char *call)
{
    const char *chosen = getenv("STALL_CALL"), *file = getenv("STALL_FILE");
    if (!chosen || !file || strcmp(chosen, call) != 0 || access(file, F_OK) != 0)
        return;
    fprintf(stderr, "%s is stalled\n", call);
    while (access(file, F_OK) == 0)
        usleep(10000);
}

int fsync(int fd)
{
    stall("sync");
    return (int)syscall(SYS_fsync, fd);
}

int fdatasync(int fildes)
{
    return fsync(fildes);
}

/* No look-up reaches a name server. The name "head.test" has the address that is in the file
 * $HEAD_FILE, and never hangs. */
int getaddrinfo(const char *name, const char *service, const struct addrinfo *req,
                struct addrinfo **pai)
{
    char address[INET_ADDRSTRLEN];
    const char *path = getenv("HEAD_FILE");
    FILE *file = path && name && strcmp(name, "head.test") == 0 ? fopen(path, "re") : NULL;
    if (file) {
        name = fgets(address, sizeof(address), file) ? address : name;
        fclose(file);
    }
    if (name && inet_pton(AF_INET, name, &(struct in_addr){0}) != 1)
        stall("lookup");
    struct addrinfo numeric = req ? *req : (struct addrinfo){0};
    numeric.ai_flags |= AI_NUMERICHOST;
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    return real(name, service, &numeric, pai);
}

int getpwuid_r(uid_t uid, struct passwd *resultbuf, char *buffer, size_t buflen,
               struct passwd **result)
{
    const char *chosen = getenv("STALL_UID");
    if (!chosen || strtoul(chosen, NULL, 10) == uid)
        stall("user");
    __typeof__(getpwuid_r) *real = dlsym(RTLD_NEXT, "getpwuid_r");
    return real(uid, resultbuf, buffer, buflen, result);
}

int getgrnam_r(const char *name, struct group *resultbuf, char *buffer, size_t buflen,
               struct group **result)
{
    stall("user");
    __typeof__(getgrnam_r) *real = dlsym(RTLD_NEXT, "getgrnam_r");
    return real(name, resultbuf, buffer, buflen, result);
}
