//! Reading a Prometheus endpoint.

use anyhow::{Context, Result, ensure};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

/// One scrape, in the text format.
#[derive(Debug)]
pub struct Metrics(pub String);

impl Metrics {
    pub(crate) async fn scrape(port: u16) -> Result<Self> {
        let mut stream = TcpStream::connect(("127.0.0.1", port)).await?;
        stream.write_all(b"GET /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n").await?;
        let mut response = String::new();
        stream.read_to_string(&mut response).await?;
        let (head, body) = response.split_once("\r\n\r\n").with_context(|| format!("no metrics on port {port}"))?;
        ensure!(head.split(' ').nth(1) == Some("200"), "port {port} answered {head}");
        Ok(Self(body.to_owned()))
    }

    /// The sum of the series called `name` that have all these labels, or `None` if there is no such series.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let value = |line: &str| {
            let (series, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
            let has = |(key, value): &(&str, &str)| {
                ['{', ','].iter().any(|before| series.contains(&format!("{before}{key}=\"{value}\"")))
            };
            ((series.is_empty() || series.starts_with('{')) && labels.iter().all(has)).then(|| value.parse().ok())?
        };
        self.0.lines().filter_map(value).reduce(|a: f64, b| a + b)
    }
}

#[test]
fn sums_only_matching_series() {
    let metrics = Metrics("a{k=\"x\",j=\"y\"} 1\na{k=\"z\",kk=\"x\"} 2\na_more 4\nb 8\n".into());
    assert_eq!(metrics.sum("a", &[]), Some(3.0));
    assert_eq!(metrics.sum("a", &[("k", "x")]), Some(1.0));
    assert_eq!(metrics.sum("b", &[]), Some(8.0));
    assert_eq!(metrics.sum("c", &[]), None);
}
