# The defaults, but for what a machine with no systemd, iptables or certificate authority needs.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
makeIPTablesUtilChains: false
# Nothing answers there, but without it every pod gets a warning.
clusterDNS: [203.0.113.10]
tlsCertFile: /etc/node/tls.crt
tlsPrivateKeyFile: /etc/node/tls.key
# Only the test's own network reaches it. This lets `kubectl logs` and `exec` work.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
