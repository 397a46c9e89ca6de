//! What `explain` says of the reasons that `status`, a controller or `doctor` shows.

use vmdriver::{
    tools::explain::explain,
    v1::{ErrorCode, Retry},
};

#[test]
fn a_controllers_reason_says_who_must_act() {
    let event = "Warning  NodeStartupTimeout  2m  vmdriver  no Node became Ready within 600s";
    for text in ["NodeStartupTimeout", "NODE_STARTUP_TIMEOUT", event] {
        let meaning = explain(text).unwrap();
        assert_eq!(meaning.reason(), "NodeStartupTimeout");
        assert_eq!((meaning.code(), meaning.is_retryable()), (ErrorCode::FailedDependency, false));
    }
    assert!(explain("NodeWithoutVm").unwrap().is_retryable());
    let no_failure = explain("Draining").unwrap();
    assert_eq!(no_failure.code(), ErrorCode::Unspecified);
    assert_eq!(no_failure.as_proto().retry(), Retry::Unspecified);
    assert_eq!(explain("Creating VM: connection refused").unwrap().reason(), "CloudUnreachable");
    assert!(explain("NodeWithoutVn").unwrap_err().message().ends_with("mean NodeWithoutVm?"));
}
