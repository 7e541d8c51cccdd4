# An allowlist of syscalls: enough for Python, Node and Go servers that use files, TCP and child processes.
extends: default

only_syscalls: [
    # Files
    read, readv, pread64, preadv, preadv2, write, writev, pwrite64, pwritev, pwritev2, lseek, open, openat, creat,
    close, close_range, dup, dup2, dup3, pipe, pipe2, fcntl, flock, ioctl, fsync, fdatasync, ftruncate, truncate,
    fallocate, fadvise64, sendfile, copy_file_range, stat, lstat, fstat, newfstatat, statx, statfs, fstatfs, access,
    faccessat, faccessat2, readlink, readlinkat, getdents64, getcwd, chdir, fchdir, mkdir, mkdirat, rmdir, unlink,
    unlinkat, rename, renameat, renameat2, link, linkat, symlink, symlinkat, umask, chmod, fchmod, fchmodat, fchown,
    utime, utimes, utimensat, getxattr, lgetxattr, fgetxattr, listxattr, llistxattr, flistxattr,
    # Memory
    brk, mmap, mremap, munmap, mprotect, madvise, msync, mincore, membarrier, pkey_alloc, pkey_free, pkey_mprotect,
    # Processes and threads
    clone, fork, vfork, execve, exit, exit_group, wait4, waitid, pidfd_open, futex, rseq, set_robust_list,
    set_tid_address, arch_prctl, prctl, sched_yield, sched_getaffinity, sched_getparam, sched_getscheduler, getcpu,
    getpriority, getrlimit, setrlimit, prlimit64, getrusage, setsid, setpgid, getpid, getppid, gettid, getpgid,
    getpgrp, getsid, getuid, geteuid, getresuid, getgid, getegid, getresgid, getgroups, capget,
    # Signals
    rt_sigaction, rt_sigprocmask, rt_sigreturn, rt_sigsuspend, rt_sigtimedwait, sigaltstack, kill, tkill, tgkill,
    restart_syscall, pause,
    # Waiting and time
    poll, ppoll, select, pselect6, epoll_create, epoll_create1, epoll_ctl, epoll_wait, epoll_pwait, epoll_pwait2,
    eventfd2, timerfd_create, timerfd_settime, nanosleep, clock_nanosleep, clock_gettime, clock_getres, gettimeofday,
    time, times, alarm, setitimer,
    # Sockets
    socket, socketpair, connect, bind, shutdown, getsockname, getpeername, getsockopt, setsockopt, sendto, sendmsg,
    sendmmsg, recvfrom, recvmsg,
    # The machine
    uname, sysinfo, getrandom,
  ]

netlink: false

memory_mib: 2048
processes: 64
disk_mib: 2048
