# The flags of `bailiff serve`, for the service. Other commands take this file with --config.
# A change here needs `systemctl restart bailiff`; a change to a policy takes effect when it is saved.
listen: 127.0.0.1:3128
policy: /etc/bailiff/policies
state: /var/lib/bailiff
log: /var/log/bailiff/audit.log
# baseline: /etc/bailiff/baseline.yaml
# admin: 127.0.0.1:9128
