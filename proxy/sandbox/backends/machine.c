#include "proxy/sandbox/backends/backend.h"
#include "proxy/sandbox/backends/machine_snapshot.h"
#include "proxy/sandbox/common/sparse.h"
#include "proxy/sandbox/fs/view.h"
#include "proxy/store/file.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#define DEFAULT_MEMORY (2048 * MIB)
#define DEFAULT_VCPUS 2
#define SCRATCH_DISK_SIZE "64G" /* sparse */

/* Kernel init calls to skip. They take a fifth of a guest's boot, and no task can use them. The first of
 * BPF's would parse the kernel's type information, as would Cubic, which a lossless link does not need. */
#define SELF_TESTS "crypto_kdf108_init,blake2s_mod_init"
#define TRACING                                                                                              \
    "ftrace_check_for_weak_functions,trace_eval_init,tracer_init_tracefs,init_kprobe_trace,init_blk_tracer"
#define BPF_STEPS                                                                                            \
    "btf_module_init,bpf_rstat_kfunc_init,bpf_key_sig_kfuncs_init,kfunc_init,bpf_prog_test_run_init,"        \
    "bpf_tcp_ca_kfunc_init"
#define OTHER_STEPS "slab_sysfs_init,cubictcp_register,load_system_certificate_list"
#define SHORTCUTS "cryptomgr.notests initcall_blacklist=" SELF_TESTS "," TRACING "," BPF_STEPS "," OTHER_STEPS

uint64_t machine_memory(const struct plan *plan)
{
    return plan->memory ? plan->memory : DEFAULT_MEMORY;
}

uint64_t machine_vcpus(const struct plan *plan)
{
    return plan->vcpus ? plan->vcpus : plan->emulates ? 1 : DEFAULT_VCPUS;
}

result machine_check(struct problem *problem)
{
#ifndef __x86_64__
    return problem_set(problem, ERR_SYSTEM, "Bailiff's virtual machines need an x86-64 host");
#endif
    TRY(backend_need_program("mkfs.ext4", "e2fsprogs", problem));
    if (access("/dev/net/tun", R_OK | W_OK) != 0)
        return problem_set(problem, ERR_DENIED,
                           "/dev/net/tun: %s; run: sudo modprobe tun; sudo chmod 666 /dev/net/tun",
                           strerror(errno));
    return OK;
}

result machine_check_kvm(struct problem *problem)
{
    if (access("/dev/kvm", F_OK) != 0)
        return problem_set(
            problem, ERR_MISSING,
            "there is no /dev/kvm; turn on virtualisation in the firmware, or nested virtualisation "
            "for this machine");
    const char *processor = setting_read("/proc/cpuinfo");
    if (!processor || (!strstr(processor, " vmx") && !strstr(processor, " svm")))
        return problem_set(
            problem, ERR_MISSING,
            "the processor offers no hardware virtualisation; turn on nested virtualisation for this "
            "machine");
    if (access("/dev/kvm", R_OK | W_OK) != 0)
        return problem_set(problem, ERR_DENIED,
                           "/dev/kvm: %s; run: sudo usermod -aG kvm $USER, and log in again",
                           strerror(errno));
    return OK;
}

const char *machine_command_line(const struct machine *machine, const char *extra, const char *transport)
{
    const struct plan *plan = &machine->sandbox->plan;
    return process_format("console=ttyS0 loglevel=4 panic=-1 " SHORTCUTS " %s CHANNEL=%s%s%s%s", extra,
                          transport, plan->has_network ? " NETWORK=1" : "", plan->as_root ? " AS_ROOT=1" : "",
                          machine->mode == MACHINE_SAVE ? " SNAPSHOT=1" : "");
}

/* The image holds only modules, so that it serves every release of Bailiff. The kernel reads on past the end
 * of one archive into the next. */
static void write_initramfs(const struct plan *plan, const char *path)
{
    CLEANUP(buf_free) struct buf archive = { 0 };
    struct problem problem;
    if (failed(file_read(process_format("%s/initramfs.cpio", plan->image), BUF_DEFAULT_LIMIT, &archive,
                         &problem)))
        die("%s", problem.text);
    slice agent = agent_program();
    /* newc: inode, mode, owner, group, links, time, size, four device numbers, the name's size, a checksum.
     */
    need_ok(buf_format(&archive, "070701%08x%08x%016x%08x%08x%08zx%032x%08zx%08x", 1, S_IFREG | 0755, 0, 1, 0,
                       agent.len, 0, sizeof "init", 0));
    need_ok(buf_put(&archive, S("init\0\0")));
    need_ok(buf_put(&archive, agent));
    need_ok(buf_put(&archive, slice_take(S("\0\0\0"), -agent.len % 4)));
    view_write(path, 0644, buf_slice(&archive));
}

/* An empty file of the hypervisor's, in the scratch folder and in `folder` of the view. */
static void add_writable(const struct sandbox *sandbox, const char *folder, const char *name)
{
    need(mknod(name, S_IFREG | 0600, 0) == 0 &&
             (!sandbox->is_privileged || chown(name, sandbox->user, sandbox->group) == 0),
         "cannot make the guest's %s", name);
    view_bind(name, process_format("%s/%s", folder, name), true);
}

static void add_read_only(const char *source, const char *folder, const char *name)
{
    view_bind(process_format("%s/%s", source, name), process_format("%s/%s", folder, name), false);
}

/* The guest was saved with its scratch disk mounted, so a clone starts with a copy of that disk. */
static void add_snapshot(const char *snapshot, const char *folder)
{
    CLEANUP(descriptor_close) int from =
        open(process_format("%s/" MACHINE_SCRATCH_DISK, snapshot), O_RDONLY | O_CLOEXEC);
    CLEANUP(descriptor_close) int to = open(MACHINE_SCRATCH_DISK, O_WRONLY | O_CLOEXEC);
    need(file_copy_sparse(from, to), "cannot make the scratch disk");
    add_read_only(snapshot, folder, MACHINE_MEMORY_FILE);
    add_read_only(snapshot, folder, MACHINE_STATE_FILE);
}

void machine_add_files(const struct machine *machine, const char *folder)
{
    const struct plan *plan = &machine->sandbox->plan;
    add_read_only(plan->image, folder, "root.ext4");
    add_writable(machine->sandbox, folder, MACHINE_SCRATCH_DISK);
    if (machine->mode == MACHINE_RESTORE) {
        add_snapshot(machine->snapshot, folder);
        return;
    }
    pid_t maker = program_start(
        WORDS(program_find("mkfs.ext4"), "-q", "-m0", "-O", "^has_journal,^resize_inode,sparse_super2", "-E",
              "lazy_itable_init,nodiscard,num_backup_sb=0", MACHINE_SCRATCH_DISK, SCRATCH_DISK_SIZE),
        -1, -1);
    write_initramfs(plan, process_format("%s/initramfs.cpio", folder + 1));
    add_read_only(plan->image, folder, "vmlinux");
    if (machine->mode == MACHINE_SAVE) {
        add_writable(machine->sandbox, folder, MACHINE_MEMORY_FILE);
        add_writable(machine->sandbox, folder, MACHINE_STATE_FILE);
    }
    if (process_wait(maker) != 0)
        die("cannot format the scratch disk");
}
