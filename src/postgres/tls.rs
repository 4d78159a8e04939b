//! TLS as libpq does it: the chain is verified whenever there is a root certificate, the name only for `verify-full`.

use std::{net::IpAddr, os::unix::fs::MetadataExt, path::Path, pin::Pin};

use openssl::{
    error::ErrorStack,
    hash::MessageDigest,
    nid::Nid,
    pkey::PKey,
    ssl::{Ssl, SslContext, SslContextBuilder, SslFiletype, SslMethod, SslMode, SslVerifyMode, SslVersion},
    x509::{X509, X509VerifyResult, store::X509Lookup, verify::X509VerifyFlags},
};
use tokio::io::BufReader;
use tokio_openssl::SslStream;

use super::{lend::Io, settings::Settings};

/// The WAL sender writes a TLS record per message, and OpenSSL would make two system calls for each.
const READ_AHEAD: usize = 64 << 10;

/// The encrypted stream, and the server certificate's hash for SCRAM's channel binding.
pub async fn handshake(io: Io, host: &str, settings: &Settings) -> Result<(Io, Option<Vec<u8>>), String> {
    let context = context(settings)?;
    let start = || {
        let mut ssl = Ssl::new(&context)?;
        if settings.text("sslsni") == "1" && host.parse::<IpAddr>().is_err() {
            ssl.set_hostname(host)?;
        }
        SslStream::new(ssl, BufReader::with_capacity(READ_AHEAD, io))
    };
    let mut stream = start().map_err(cannot_start)?;
    if let Err(cause) = Pin::new(&mut stream).connect().await {
        return Err(match stream.ssl().verify_result() {
            verdict if verdict == X509VerifyResult::OK || context.verify_mode() == SslVerifyMode::NONE => {
                format!("the TLS handshake failed: {cause}")
            }
            verdict => format!("its certificate is not trusted by `sslrootcert`: {verdict}"),
        });
    }
    let certificate = stream.ssl().peer_certificate().ok_or("it sent no certificate")?;
    if settings.text("sslmode") == "verify-full" && !is_for(&certificate, host) {
        return Err(format!("its certificate is not for the name `{host}`"));
    }
    Ok((Box::new(stream), end_point_hash(&certificate)))
}

fn cannot_start(cause: ErrorStack) -> String {
    format!("TLS could not be started: {cause}")
}

fn unreadable(path: &Path) -> impl FnOnce(ErrorStack) -> String {
    move |cause| format!("cannot load {}: {cause}", path.display())
}

fn context(settings: &Settings) -> Result<SslContext, String> {
    let version = |keyword| match settings.text(keyword) {
        "TLSv1" => SslVersion::TLS1,
        "TLSv1.1" => SslVersion::TLS1_1,
        "TLSv1.2" => SslVersion::TLS1_2,
        _ => SslVersion::TLS1_3,
    };
    let mut context = SslContext::builder(SslMethod::tls_client()).map_err(cannot_start)?;
    context
        .set_mode(SslMode::AUTO_RETRY | SslMode::ACCEPT_MOVING_WRITE_BUFFER | SslMode::ENABLE_PARTIAL_WRITE);
    context.set_min_proto_version(Some(version("ssl_min_protocol_version"))).map_err(cannot_start)?;
    context.set_max_proto_version(Some(version("ssl_max_protocol_version"))).map_err(cannot_start)?;
    context.set_alpn_protos(b"\x0apostgresql").map_err(cannot_start)?;
    trust(&mut context, settings)?;
    identify(&mut context, settings)?;
    Ok(context.build())
}

fn trust(context: &mut SslContextBuilder, settings: &Settings) -> Result<(), String> {
    let roots = settings.file("sslrootcert", ".postgresql/root.crt").unwrap_or_default();
    if settings.text("sslrootcert") == "system" {
        context.set_default_verify_paths().map_err(cannot_start)?;
    } else if roots.exists() {
        context.set_ca_file(&roots).map_err(unreadable(&roots))?;
    } else if settings.text("sslmode").starts_with("verify") {
        return Err(format!(
            "the root certificate {} does not exist; name one with `sslrootcert`, or write sslrootcert=system",
            roots.display()
        ));
    } else {
        return Ok(());
    }
    context.set_verify(SslVerifyMode::PEER);

    let list = settings.file("sslcrl", ".postgresql/root.crl").filter(|list| list.exists());
    let folder = settings.get("sslcrldir");
    if let Some(list) = &list {
        context.set_ca_file(list).map_err(unreadable(list))?;
    }
    let store = context.cert_store_mut();
    if let Some(folder) = folder {
        let added =
            store.add_lookup(X509Lookup::hash_dir()).and_then(|it| it.add_dir(folder, SslFiletype::PEM));
        added.map_err(unreadable(folder.as_ref()))?;
    }
    if list.is_some() || folder.is_some() {
        store.set_flags(X509VerifyFlags::CRL_CHECK | X509VerifyFlags::CRL_CHECK_ALL).map_err(cannot_start)?;
    }
    Ok(())
}

fn identify(context: &mut SslContextBuilder, settings: &Settings) -> Result<(), String> {
    let certificate = settings.file("sslcert", ".postgresql/postgresql.crt").unwrap_or_default();
    if settings.text("sslcertmode") == "disable" || !certificate.exists() {
        return Ok(());
    }
    context.set_certificate_chain_file(&certificate).map_err(unreadable(&certificate))?;
    let path = settings.file("sslkey", ".postgresql/postgresql.key").unwrap_or_default();
    let (file, bytes) = path
        .metadata()
        .and_then(|file| Ok((file, std::fs::read(&path)?)))
        .map_err(|cause| format!("cannot read the private key {}: {cause}", path.display()))?;
    if file.mode() & if file.uid() == 0 { 0o037 } else { 0o077 } != 0 {
        return Err(format!("others can read the private key {0}; run chmod 600 {0}", path.display()));
    }
    PKey::private_key_from_pem_passphrase(&bytes, settings.text("sslpassword").as_bytes())
        .or_else(|cause| PKey::private_key_from_der(&bytes).map_err(|_| cause))
        .and_then(|key| context.set_private_key(&key))
        .and_then(|()| context.check_private_key())
        .map_err(unreadable(&path))
}

/// libpq's rule, which unlike OpenSSL's lets an address match a name: the common name counts only when no
/// alternative name is of the host's kind.
fn is_for(certificate: &X509, host: &str) -> bool {
    let address = host.parse().ok().map(|address| match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    });
    let matches = |name: &str| match name.strip_prefix("*.").zip(host.split_once('.')) {
        Some((domain, (label, rest))) => !label.is_empty() && domain.eq_ignore_ascii_case(rest),
        None => name.eq_ignore_ascii_case(host),
    };
    let mut has_own_kind = false;
    for name in certificate.subject_alt_names().iter().flatten() {
        if name.dnsname().is_some_and(matches)
            || (address.is_some() && name.ipaddress() == address.as_deref())
        {
            return true;
        }
        has_own_kind |= if address.is_some() { name.ipaddress().is_some() } else { name.dnsname().is_some() };
    }
    let common_name = certificate.subject_name().entries_by_nid(Nid::COMMONNAME).next();
    !has_own_kind && common_name.is_some_and(|name| str::from_utf8(name.data().as_slice()).is_ok_and(matches))
}

/// RFC 5929's `tls-server-end-point`.
fn end_point_hash(certificate: &X509) -> Option<Vec<u8>> {
    let digest = match certificate.signature_algorithm().object().nid().signature_algorithms()?.digest {
        Nid::MD5 | Nid::SHA1 => MessageDigest::sha256(),
        other => MessageDigest::from_nid(other)?,
    };
    Some(certificate.digest(digest).ok()?.to_vec())
}
