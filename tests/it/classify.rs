//! The error model: AWS's answers, the SDK's failures, pasted logs, and errors sent over gRPC.

mod answers;
mod boot;
mod explain;
mod launches;
mod properties;
mod remedies;
mod replies;
mod shown;
mod wire;

use vmdriver::{Error, classify, v1::CloudError};

fn answer(action: &str, http_status: u32, code: &str, message: &str) -> Error {
    classify::cloud_error(CloudError {
        action: action.to_owned(),
        code: code.to_owned(),
        message: message.to_owned(),
        http_status,
        request_id: "id-1".to_owned(),
    })
}

fn refused_launch(code: &str, message: &str) -> Error {
    answer("RunInstances", 400, code, message)
}
