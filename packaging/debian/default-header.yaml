# The task `default` takes loopback clients that match no other task. Delete this file before you add a task that
# uses a password: such a task could leave its password out and gain these rules, so Bailiff refuses the pair.
