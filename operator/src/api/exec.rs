//! Runs a program in a pod. That goes by way of kubelet, so it works even when the pod network is what is broken.

use anyhow::{Context, anyhow, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::AttachParams;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::{describe, timed};
use crate::model::{Attempt, Failures};

/// The most that is read of a program's output.
const OUTPUT_BYTES: u64 = 32 << 20;

/// Has a probe pod make some attempts.
pub async fn ask(pods: &Api<Pod>, name: &str, attempts: &[Attempt]) -> anyhow::Result<Failures> {
    let params = AttachParams::default().container("probe").stdin(true).stderr(false);
    let exec = timed(pods.exec(name, ["podnet", "probe", "run"], &params));
    let mut process = exec.await.with_context(|| format!("cannot exec in {name}"))?;
    let (mut input, output) = process.stdin().zip(process.stdout()).context("exec gave no streams")?;
    input.write_all(format!("{}\n", serde_json::json!(attempts)).as_bytes()).await?;
    let mut line = String::new();
    BufReader::new(output.take(OUTPUT_BYTES)).read_line(&mut line).await?;
    let failures: Failures = serde_json::from_str(&line).with_context(|| format!("{name} gave no answer"))?;
    ensure!(failures.len() == attempts.len(), "{name} answered only some checks");
    Ok(failures)
}

/// What a program in a pod's only container prints.
pub async fn output_of(pods: &Api<Pod>, name: &str, command: &[&str]) -> anyhow::Result<Vec<u8>> {
    let exec = timed(pods.exec(name, command.iter().copied(), &AttachParams::default().stderr(false))).await;
    let mut process = exec.map_err(|error| anyhow!("cannot exec in {name}: {}", describe(&error)))?;
    let ((output, status), mut bytes) =
        (process.stdout().zip(process.take_status()).context("exec gave no streams")?, Vec::new());
    ensure!((output.take(OUTPUT_BYTES).read_to_end(&mut bytes).await? as u64) < OUTPUT_BYTES, "it prints over 32 MiB");
    let status = status.await.context("the connection to the pod broke")?;
    ensure!(status.status.as_deref() == Some("Success"), "{}", status.message.unwrap_or_default());
    Ok(bytes)
}
