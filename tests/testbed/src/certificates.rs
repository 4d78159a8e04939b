//! A private certificate authority.

use std::path::PathBuf;
use std::process::Command;

use crate::{TempDir, run};

/// Signs with SHA-384, which makes SCRAM's channel binding use that hash too.
pub struct Authority {
    dir: TempDir,
}

/// PEM files, which last as long as their authority.
#[derive(Clone, Debug)]
pub struct Identity {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// The certificate of the authority that signed it.
    pub authority: PathBuf,
}

impl Authority {
    pub fn create() -> Authority {
        let authority = Authority { dir: TempDir::new("ca") };
        authority.make("ca", &format!("test authority {}", fastrand::u32(..)), &[]);
        authority
    }

    pub fn certificate(&self) -> PathBuf {
        self.dir.join("ca.crt")
    }

    /// A certificate for one host or user name. One for `localhost` does not cover `127.0.0.1`.
    pub fn issue(&self, name: &str) -> Identity {
        let alternative_name = format!("subjectAltName=DNS:{name}");
        let signed = ["-CA", "ca.crt", "-CAkey", "ca.key"];
        let leaf = ["-addext", "basicConstraints=CA:FALSE", "-addext", &alternative_name];
        self.make(name, name, &[signed, leaf].concat())
    }

    fn make(&self, file: &str, common_name: &str, arguments: &[&str]) -> Identity {
        let [certificate, key] = ["crt", "key"].map(|extension| self.dir.join(format!("{file}.{extension}")));
        let mut openssl = Command::new("openssl");
        openssl.current_dir(&*self.dir).args(["req", "-x509", "-sha384", "-days", "2", "-nodes"]);
        openssl.args(["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]);
        openssl.args(["-subj", &format!("/CN={common_name}")]).args(arguments);
        run(openssl.arg("-out").arg(&certificate).arg("-keyout").arg(&key)).success();
        Identity { certificate, key, authority: self.certificate() }
    }
}
