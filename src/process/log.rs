//! The log: one flat line for each event, with the fields of the call that it belongs to.
//!
//! tracing-subscriber's own formats nest a span's fields in JSON, and in text repeat a field each
//! time that it is recorded, as a waiting call's AWS request id is.

mod line;
mod output;

use std::{error::Error, process::ExitCode};

use tracing::{Event, Level, Metadata, Subscriber, span};
use tracing_subscriber::{
    EnvFilter, Layer,
    filter::filter_fn,
    layer::{Context, SubscriberExt},
    registry::LookupSpan,
};

use line::Fields;
pub use line::Format;
use output::Output;

struct Lines {
    format: Format,
    output: Output,
}

/// Runs a program with its log on standard error, and logs the error that it ends with, if any.
pub async fn run_logged(
    format: Format,
    program: impl Future<Output = Result<(), Box<dyn Error>>>,
) -> ExitCode {
    let output = match install(format) {
        Ok(output) => output,
        Err(error) => {
            eprintln!("error: cannot start the log: {error}");
            return ExitCode::FAILURE;
        }
    };
    let outcome = program.await;
    if let Err(error) = &outcome {
        tracing::error!("{error}");
    }
    output.flush().await;
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Sends this process's log and its panics to standard error. `RUST_LOG` sets the level.
fn install(format: Format) -> std::io::Result<Output> {
    let output = Output::spawn(std::io::stderr(), format)?;
    // A setting for one target adds to the default, and so cannot silence the others.
    let setting = std::env::var("RUST_LOG").unwrap_or_default();
    let level = EnvFilter::builder().parse_lossy(format!("info,{}", setting.trim()));
    let subscriber = tracing_subscriber::registry()
        .with(Lines { format, output: output.clone() })
        .with(level)
        .with(filter_fn(holds_no_secret));
    tracing::subscriber::set_global_default(subscriber).map_err(std::io::Error::other)?;

    std::panic::set_hook(Box::new(|panic| {
        // Only a constant message is logged, since a formatted one may quote a request.
        let message = panic.payload().downcast_ref::<&'static str>().copied();
        let location = panic.location().map(tracing::field::display);
        tracing::error!(location, error = message, "panic");
    }));
    Ok(output)
}

/// Whatever `RUST_LOG` asks for, only these crates are logged. The AWS SDK logs whole replies and
/// what it signs, and HTTP libraries log headers at their finest level.
fn holds_no_secret(metadata: &Metadata<'_>) -> bool {
    match metadata.target().split("::").next() {
        Some("vmdriver" | "vmdriver_controller") => true,
        Some("h2" | "tonic") => metadata.is_event() && *metadata.level() <= Level::DEBUG,
        _ => false,
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Lines {
    fn on_new_span(&self, attributes: &span::Attributes<'_>, id: &span::Id, cx: Context<'_, S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        if let Some(span) = cx.span(id) {
            span.extensions_mut().insert(fields);
        }
    }

    fn on_record(&self, id: &span::Id, values: &span::Record<'_>, cx: Context<'_, S>) {
        if let Some(span) = cx.span(id)
            && let Some(fields) = span.extensions_mut().get_mut::<Fields>()
        {
            values.record(fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, cx: Context<'_, S>) {
        let mut fields = Fields::default();
        for span in cx.event_scope(event).into_iter().flat_map(|scope| scope.from_root()) {
            if let Some(inherited) = span.extensions().get() {
                fields.extend(inherited);
            }
        }
        event.record(&mut fields);
        self.output.send(self.format.line(*event.metadata().level(), fields));
    }
}
