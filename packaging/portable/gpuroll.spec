# Packs the folders that packaging/portable/build has staged. Each package brings its own libraries,
# so it installs by itself.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio
%global __provides_exclude_from ^/usr/lib/gpuroll/
%global __requires_exclude_from ^/usr/share/|[.]pc$
%global __requires_exclude ^lib(.*-gpuroll|gcc_s|gpuroll)[.]so

Name: gpuroll
Version: %{version}
Release: 1
Summary: GPU inventory service for clusters
# rpmbuild requires this tag. The bundled libraries' licences are in /usr/share/licenses.
License: Unspecified

%description
gpuroll tells which GPUs a cluster has, which are free, and who is using them.

%package agent
Summary: GPU inventory service for clusters: the agent
Recommends: hwdata
%description agent
The agent, which runs on each GPU node.

%package aggregator
Summary: GPU inventory service for clusters: the aggregator
Requires(pre): /usr/sbin/useradd
Recommends: ca-certificates
%description aggregator
The aggregator, which runs on a head node.

%package client
Summary: GPU inventory service for clusters: the command
%description client
The gpuroll command, the simulator and the manual.

%package -n libgpuroll
Summary: GPU inventory service for clusters: the library
%description -n libgpuroll
libgpuroll, with its header and the protocol's schema.

%install
mkdir -p %{buildroot}/usr %{buildroot}/etc/gpuroll/keys
for component in agent aggregator client library; do
    cp -a %{stage}/$component/. %{buildroot}/usr
    find %{stage}/$component ! -type d ! -path "*/share/gpuroll/$component.conf" -printf '/usr/%%P\n' \
        -o -type d -printf '%%%%dir /usr/%%P\n' | grep gpuroll |
        sed -E 's,^/usr/share/licenses/,%%license &,' >$component.files
done
for component in agent aggregator client; do
    mv %{buildroot}/usr/share/gpuroll/$component.conf %{buildroot}/etc/gpuroll
    echo "%%config(noreplace) /etc/gpuroll/$component.conf" >>$component.files
    printf '%%%%dir %%s\n' /etc/gpuroll /etc/gpuroll/keys >>$component.files
done

# No package starts a service, since a cluster's need settings first. Keys and state outlive it.
%define after_install() if [ -d /run/systemd/system ]; then systemctl daemon-reload; systemctl try-restart %1 || :; fi
%define before_removal() if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then systemctl disable --now %1 || :; fi

%post agent
%after_install gpuroll-agent

%preun agent
%before_removal gpuroll-agent

%pre aggregator
getent passwd gpuroll >/dev/null ||
    useradd --system --user-group --home-dir /var/lib/gpuroll-aggregator --shell /sbin/nologin gpuroll

%post aggregator
for secret in /etc/gpuroll/keys/aggregator.key_secret /etc/gpuroll/keys/http.token; do
    if [ "$1" = 1 ] && [ -e $secret ]; then chown gpuroll: $secret; fi
done
%after_install gpuroll-aggregator

%preun aggregator
%before_removal gpuroll-aggregator

%post -n libgpuroll -p /sbin/ldconfig

%postun -n libgpuroll -p /sbin/ldconfig

%files agent -f agent.files

%files aggregator -f aggregator.files

%files client -f client.files

%files -n libgpuroll -f library.files
