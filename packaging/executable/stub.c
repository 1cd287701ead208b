/* The executable's own code. It unpacks the Python that it carries, once, and then becomes that Python, so
 * the process keeps its id, signals and descriptors.
 *
 * A user's cache holds one folder for each build, named BUILD_ID:
 *   - Whoever unpacks holds an exclusive lock on the cache, and renames the folder into place when it is whole.
 *   - Whoever runs from a folder holds a shared lock on it, which keeps it from being cleared away.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sysexits.h>
#include <unistd.h>
#include <zstd.h>

/* BUILD_ID, ROOM_NEEDED and PAYLOAD come from the compiler's command line. The payload is zstd; within it,
 * each file is a line "MODE SIZE PATH" and then its bytes. */
__asm__(".pushsection .rodata\n payload: .incbin \"" PAYLOAD "\"\n payload_end:\n .popsection");
extern const char payload[], payload_end[];

#define DRAFT "unpacking"
/* Written first and never read, so a cleaner that deletes by age takes it no later than any other file. */
#define SEAL "seal"
#define LOCK_DESCRIPTOR 20 /* clear of a closed stdin, and of those that a shell redirects */

static const char DAMAGED[] = "this executable is damaged; copy it again";

static char *join(const char *folder, const char *name) {
    char *path;
    if (asprintf(&path, "%s/%s", folder, name) < 0) exit(EX_OSERR);
    return path;
}

/* Functions that give a `const char *` give what went wrong, or NULL. */

/* Nobody else may be able to swap a folder on the way to the code that we run. */
static const char *check_way(const char *real_path) {
    struct stat root, info;
    char *path = strdupa(real_path);
    if (stat("/", &root)) return strerror(errno); /* its owner is not 0 in every user namespace */
    for (;;) {
        if (lstat(*path ? path : "/", &info)) return strerror(errno);
        if (info.st_uid != geteuid() && info.st_uid != 0 && info.st_uid != root.st_uid)
            return "it lies in another user's folder";
        if (info.st_mode & (S_IWGRP | S_IWOTH) && !(info.st_mode & S_ISVTX))
            return "it lies in a folder that others can write to";
        if (!*path) return NULL;
        *strrchr(path, '/') = '\0';
    }
}

/* Find or make this user's cache, `name` within `parent`. */
static const char *find_cache(const char *parent, const char *name, char **cache) {
    char real[PATH_MAX];
    const char *problem;
    struct stat info;
    struct statvfs disk;
    if (!realpath(parent, real)) {
        if (errno != ENOENT) return strerror(errno);
        char *above = strdupa(parent); /* a new account has no ~/.cache yet */
        strrchr(above, '/')[1] = '\0';
        if (!realpath(above, real)) return strerror(errno);
        if ((problem = check_way(real))) return problem;
        if ((mkdir(parent, 0700) && errno != EEXIST) || !realpath(parent, real)) return strerror(errno);
    }
    if ((problem = check_way(real))) return problem;
    if (!statvfs(real, &disk) && disk.f_flag & ST_NOEXEC) return "its file system is mounted noexec";
    *cache = join(real, name);
    if ((mkdir(*cache, 0700) && errno != EEXIST) || lstat(*cache, &info)) return strerror(errno);
    if (!S_ISDIR(info.st_mode) || info.st_uid != geteuid() || info.st_mode & 077)
        return "it is not a folder private to this user";
    return NULL;
}

static int remove_entry(const char *path, const struct stat *, int, struct FTW *) {
    remove(path);
    return 0;
}

static void remove_copy(const char *folder) {
    unlink(join(folder, SEAL)); /* first, so that half a copy never passes for a whole one */
    nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

static void remove_if_unused(const char *folder) {
    int lock = open(folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (lock < 0) return;
    if (!flock(lock, LOCK_EX | LOCK_NB)) remove_copy(folder);
    close(lock);
}

/* The newest other build stays, so that two in use by turns do not keep evicting each other. */
static void remove_old_builds(const char *cache) {
    DIR *listing = opendir(cache);
    char *newest = NULL;
    double newest_at = 0;
    for (struct dirent *entry; listing && (entry = readdir(listing));) {
        const char *name = entry->d_name;
        if (strlen(name) != strlen(BUILD_ID) || name[strspn(name, "0123456789abcdef")]) continue;
        char *folder = join(cache, name);
        struct stat seal;
        double made_at = stat(join(folder, SEAL), &seal) ? 0 : seal.st_mtim.tv_sec + seal.st_mtim.tv_nsec / 1e9;
        if (made_at > newest_at) {
            if (newest) remove_if_unused(newest);
            newest = folder, newest_at = made_at;
        } else {
            remove_if_unused(folder);
        }
    }
    if (listing) closedir(listing);
}

struct reading {
    ZSTD_DStream *decoder;
    ZSTD_inBuffer in;
    size_t unfinished; /* 0 between frames, once the checksum has been verified */
};

/* The payload, decompressed, as a stream. */
static ssize_t read_payload(void *cookie, char *buffer, size_t size) {
    struct reading *from = cookie;
    ZSTD_outBuffer out = {buffer, size, 0};
    while (!out.pos && (from->in.pos < from->in.size || from->unfinished))
        if (ZSTD_isError(from->unfinished = ZSTD_decompressStream(from->decoder, &out, &from->in))) return -1;
    return out.pos;
}

static const char *write_file(int folder, char *path, mode_t mode, size_t size, FILE *archive) {
    static char buffer[1 << 16];
    for (char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdirat(folder, path, 0700) && errno != EEXIST) return strerror(errno);
        *slash = '/';
    }
    int descriptor = openat(folder, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, "w");
    if (!file) return strerror(errno);
    const char *problem = NULL;
    for (size_t count; size && !problem; size -= count) {
        count = fread(buffer, 1, size < sizeof buffer ? size : sizeof buffer, archive);
        if (!count) problem = DAMAGED;
        else if (fwrite(buffer, 1, count, file) != count) problem = strerror(errno);
    }
    return fclose(file) && !problem ? strerror(errno) : problem;
}

static const char *write_files(int folder) {
    struct reading from = {ZSTD_createDStream(), {payload, payload_end - payload, 0}, 0};
    FILE *archive = fopencookie(&from, "r", (cookie_io_functions_t){.read = read_payload});
    char line[PATH_MAX], path[PATH_MAX];
    const char *problem = write_file(folder, strcpy(path, SEAL), 0600, 0, archive);
    while (!problem && fgets(line, sizeof line, archive)) {
        mode_t mode;
        size_t size;
        bool is_sound = sscanf(line, "%o %zu %[^\n]", &mode, &size, path) == 3 && *path != '/';
        problem = is_sound ? write_file(folder, path, mode & 0700, size, archive) : DAMAGED;
    }
    if (ferror(archive)) return DAMAGED;
    /* On the disk before it has its name, or a power cut could leave a copy with empty files. */
    return problem ? problem : syncfs(folder) ? strerror(errno) : NULL;
}

static const char *unpack(const char *cache, const char *copy) {
    char *draft = join(cache, DRAFT);
    struct statvfs disk;
    remove_copy(draft); /* left by a start that was killed */
    remove_old_builds(cache);
    if (!statvfs(cache, &disk) && disk.f_blocks && disk.f_bavail * disk.f_frsize < ROOM_NEEDED)
        return strerror(ENOSPC);
    int folder = mkdir(draft, 0700) ? -1 : open(draft, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) return strerror(errno);
    const char *problem = write_files(folder);
    close(folder);
    if (!problem) {
        remove_copy(copy); /* one that has lost its seal */
        if (rename(draft, copy)) problem = strerror(errno);
    }
    if (problem) remove_copy(draft);
    return problem;
}

/* Whether the copy is there and whole. If so, it is locked for as long as this process lives. */
static bool hold(const char *copy) {
    int folder = open(copy, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0) return false;
    bool is_whole = !flock(folder, LOCK_SH) && !faccessat(folder, SEAL, F_OK, 0);
    if (is_whole) fcntl(folder, F_DUPFD, LOCK_DESCRIPTOR);
    close(folder);
    return is_whole;
}

static const char *prepare(const char *parent, const char *name, char **copy) {
    char *cache = NULL;
    const char *problem = find_cache(parent, name, &cache);
    if (problem || hold(*copy = join(cache, BUILD_ID))) return problem;
    int lock = open(cache, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock < 0) return strerror(errno);
    if (flock(lock, LOCK_EX)) problem = strerror(errno);
    else if (!hold(*copy) && !(problem = unpack(cache, *copy)) && !hold(*copy)) problem = "it was removed";
    close(lock);
    return problem;
}

static void become_python(const char *copy, int argc, char **argv) {
    char **arguments = calloc(argc + 6, sizeof *arguments);
    arguments[0] = join(copy, "bin/notifyd"); /* Python, under the name that ps and the journal should show */
    arguments[1] = "-IB";                     /* no PYTHON* variable, user folder or working directory counts */
    arguments[2] = join(copy, "start.py");
    arguments[3] = (char *)getauxval(AT_EXECFN);
    for (int each = 1; each < argc; each++) arguments[3 + each] = argv[each];
    execv(arguments[0], arguments);
    fprintf(stderr, "notifyd: cannot run %s: %s\n", arguments[0],
            errno == ENOENT && !access(arguments[0], F_OK) ? "it needs a Linux with glibc" : strerror(errno));
    exit(EX_OSERR);
}

static char *folder_named_by(const char *variable) {
    char *value = getenv(variable);
    return value && *value == '/' ? value : NULL;
}

int main(int argc, char **argv) {
    char *service = folder_named_by("CACHE_DIRECTORY"), *home = folder_named_by("HOME");
    char *parents[] = {
        service ? strndup(service, strcspn(service, ":")) : NULL,
        folder_named_by("XDG_CACHE_HOME"),
        home ? join(home, ".cache") : NULL,
        folder_named_by("TMPDIR"),
        "/var/tmp",
        "/tmp",
    };
    enum { PLACES = sizeof parents / sizeof *parents };
    const char *problems[PLACES];
    char name[32], *copy = NULL;
    snprintf(name, sizeof name, "notifyd-%u", geteuid());

    mode_t callers_mask = umask(077);
    for (int each = 0; each < PLACES; each++) {
        if (!parents[each]) continue;
        if (!(problems[each] = prepare(parents[each], name, &copy))) {
            umask(callers_mask);
            become_python(copy, argc, argv);
        }
        if (problems[each] == DAMAGED) {
            fprintf(stderr, "notifyd: %s\n", DAMAGED);
            return EX_SOFTWARE;
        }
    }
    fprintf(stderr, "notifyd: found nowhere to unpack; set XDG_CACHE_HOME to a folder of your own with %d MB free\n",
            (int)(ROOM_NEEDED / 1000000 + 1));
    for (int each = 0; each < PLACES; each++)
        if (parents[each]) fprintf(stderr, "  %s/%s: %s\n", parents[each], name, problems[each]);
    return EX_CANTCREAT;
}
