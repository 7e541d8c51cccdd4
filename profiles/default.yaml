# Fits most servers. Other profiles extend it: their lists append, and their other values override.

# The system's files, read-only. What this machine lacks is skipped, and `*` is a wildcard.
read:
  - /usr
  - /bin
  - /sbin
  - /lib
  - /lib32
  - /lib64
  - /etc/alternatives
  - /etc/ca-certificates
  - /etc/crypto-policies
  - /etc/debian_version
  - /etc/fonts
  - /etc/gitattributes
  - /etc/gitconfig
  - /etc/.java
  - /etc/java*
  - /etc/gnutls
  - /etc/host.conf
  - /etc/ld.so.cache
  - /etc/locale.alias
  - /etc/localtime
  - /etc/mime.types
  - /etc/os-release
  - /etc/pki/ca-trust
  - /etc/pki/tls/cert.pem
  - /etc/pki/tls/certs
  - /etc/pki/tls/openssl.cnf
  - /etc/protocols
  - /etc/python3*
  - /etc/services
  - /etc/ssl/cert.pem
  - /etc/ssl/certs
  - /etc/ssl/openssl.cnf
  - /etc/timezone
  - /sys/devices/system/cpu

# With mounts these are generated, private or absent. Without, they exist, and programs crash on what they cannot read.
read_without_mounts:
  - /etc/gai.conf
  - /etc/hosts
  - /etc/nsswitch.conf
  - /etc/resolv.conf
  - /proc/cpuinfo
  - /proc/filesystems
  - /proc/loadavg
  - /proc/meminfo
  - /proc/stat
  - /proc/sys/vm
  - /proc/uptime
  - /proc/version
  - /sys/fs/cgroup
  - /sys/kernel/mm/transparent_hugepage

# These fail with EPERM, and are logged.
deny_syscalls: [
    # Other processes
    ptrace, process_vm_readv, process_vm_writev, process_madvise, process_mrelease, pidfd_getfd, kcmp,
    migrate_pages, move_pages,
    # Objects shared by number or name, which no file rule covers
    shmget, shmat, shmctl, semget, semop, semtimedop, semctl, msgget, msgsnd, msgrcv, msgctl, mq_open, mq_unlink,
    add_key, request_key, keyctl,
    # Ways round the filter or the file rules
    io_uring_setup, io_uring_enter, io_uring_register, open_by_handle_at, fanotify_init, memfd_secret,
    # Mounts
    mount, umount2, pivot_root, setns, open_tree, move_mount, mount_setattr, fsopen, fsconfig, fsmount, fspick,
    # The kernel and the machine
    bpf, perf_event_open, userfaultfd, init_module, finit_module, delete_module, kexec_load, kexec_file_load, reboot,
    swapon, swapoff, acct, quotactl, quotactl_fd, syslog, settimeofday, clock_settime, sethostname, setdomainname,
    iopl, ioperm, modify_ldt, vhangup, uselib, lookup_dcookie,
  ]

# If any are listed, all others fail with ENOSYS, and are logged.
only_syscalls: []

# Whether it may list network interfaces. Node's os.networkInterfaces() throws without.
netlink: true

# Whether it may build sandboxes of its own. Needs bubblewrap.
namespaces: false

# For the whole tree, unless the policy sets sandbox.limits.
memory_mib: 4096
processes: 512

# For the private folders together. The temp folders may take an eighth of it.
disk_mib: 4096
