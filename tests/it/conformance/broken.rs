//! Drivers that are broken on purpose: the real one, with a flaw in front of it or behind it.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::{
    http_request::{SignableBody, SignableRequest, SigningSettings, sign},
    sign::v4::SigningParams,
};
use aws_smithy_runtime_api::client::{
    http::{HttpClient, HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn},
    orchestrator::{HttpRequest, HttpResponse},
};
use aws_smithy_types::byte_stream::ByteStream;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use regex::{Captures, Regex};
use tokio::{net::TcpListener, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status, service::Routes, transport::server::TcpIncoming};
use vmdriver::{
    Error,
    driver::{self, Driver},
    manifest,
    testkit::{
        conformance::{Target, Timing},
        mock::{self, Cloud, ready},
    },
    v1::{
        self,
        choice_service_server::{ChoiceService, ChoiceServiceServer},
        diagnosis_service_server::{DiagnosisService, DiagnosisServiceServer},
        driver_service_server::{DriverService, DriverServiceServer},
        *,
    },
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    EveryErrorInternal,
    RequestIdsInMessages,
    AlwaysRetryable,
    DenialsArePermanent,
    FirstPageOnly,
    /// It lacks UpdateVmTags, ValidateVm, and the services for choices and diagnosis.
    NoOptionalRpcs,
    /// It searches for images among those of all owners.
    AnyonesImage,
    /// It tries only the zone with the lowest rank.
    NoFallback,
    IgnoresZoneRanks,
    /// It shares launches whether or not the caller allows that.
    AlwaysBatches,
    /// It takes the order of a launch's reply for the order of its launch indexes.
    TrustsTheReplysOrder,
    IgnoresStartTime,
    IgnoresLastCreateTime,
    /// Neither a get nor a delete waits.
    IgnoresWait,
    /// It says nothing of a VM's network, of what it passed over, or of an error's VM and kind.
    FewerFields,
    ConsoleInFindings,
    NoticesIgnoreScopeTags,
    RandomTokens,
    /// It asks for one more IPv6 prefix, rather than for a particular one.
    PrefixesByCount,
    FailedLookUpIsEmpty,
    /// It changes no tag of a volume or an interface.
    TagsOnlyTheInstance,
    /// Its DeleteTags names no tag.
    RemovesEveryTag,
    /// Each call goes to a driver that has just started.
    NoVisibilityWindow,
    /// Each call succeeds with an empty reply.
    EmptySuccess,
}

pub struct Broken {
    pub target: Target,
    _cloud: mock::Server,
    _server: AbortOnDropHandle<Result<(), tonic::transport::Error>>,
}

impl Broken {
    pub async fn start(flaw: Flaw, timing: Timing) -> Self {
        let cloud = Cloud::new();
        let mock = cloud.spawn(([127, 0, 0, 1], 0).into()).await.unwrap();
        let aws = cloud.sdk_config(&mock.url());
        let http = aws.http_client().unwrap();
        let flawed = http_client_fn(move |settings, parts| {
            SharedHttpConnector::new(Behind { flaw, inner: http.http_connector(settings, parts) })
        });
        let aws = aws.into_builder().http_client(flawed).build();
        let Timing { dependency_grace, visibility_window, .. } = timing;
        let config = driver::Config { dependency_grace, visibility_window, ..Default::default() };
        let front = Front { flaw, driver: Driver::new(aws.clone(), config.clone()), aws, config };

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let mut routes = Routes::new(DriverServiceServer::new(front.clone()));
        if flaw != Flaw::NoOptionalRpcs {
            routes = routes.add_service(ChoiceServiceServer::new(front.clone()));
            routes = routes.add_service(DiagnosisServiceServer::new(front));
        }
        let server = tonic::transport::Server::builder()
            .add_routes(routes)
            .serve_with_incoming(TcpIncoming::from(listener));
        let _server = AbortOnDropHandle::new(tokio::spawn(server));
        let target = Target::connect(&address, &mock.url(), timing).await.unwrap();
        Self { target, _cloud: mock, _server }
    }
}

/// Between the suite and the driver.
#[derive(Clone)]
struct Front {
    flaw: Flaw,
    driver: Driver,
    aws: aws_config::SdkConfig,
    config: driver::Config,
}

type Reply<T> = Result<Response<T>, Status>;

impl Front {
    fn driver(&self) -> Driver {
        match self.flaw {
            Flaw::NoVisibilityWindow => Driver::new(self.aws.clone(), self.config.clone()),
            _ => self.driver.clone(),
        }
    }

    async fn reply<T: Default>(&self, call: impl Future<Output = Result<T, Error>>) -> Reply<T> {
        if self.flaw == Flaw::EmptySuccess {
            return Ok(Response::new(T::default()));
        }
        call.await.map(Response::new).map_err(|error| self.status(error))
    }

    fn status(&self, error: Error) -> Status {
        let mut error = v1::Error::from(error);
        match self.flaw {
            Flaw::EveryErrorInternal => return Status::internal(error.message),
            Flaw::RequestIdsInMessages => {
                error.message += &error.cloud.clone().unwrap_or_default().request_id;
            }
            Flaw::AlwaysRetryable => error.set_retry(Retry::Retryable),
            Flaw::DenialsArePermanent if error.reason == "AccessDenied" => {
                error.set_retry(Retry::Permanent)
            }
            Flaw::FewerFields => (error.vm, error.capacity_error) = (None, false),
            _ => {}
        }
        Error::from(error).into()
    }
}

fn deadline() -> Instant {
    Instant::now() + Duration::from_secs(25)
}

#[tonic::async_trait]
impl DriverService for Front {
    type WatchVmsStream = BoxStream<'static, Result<WatchVmsResponse, Status>>;

    async fn create_vm(&self, request: Request<CreateVmRequest>) -> Reply<CreateVmResponse> {
        let mut request = request.into_inner();
        match self.flaw {
            Flaw::NoFallback => request.choices.iter_mut().for_each(|it| it.zones.truncate(1)),
            Flaw::IgnoresZoneRanks => request.zone_ranks.clear(),
            Flaw::AlwaysBatches => request.allow_batch = true,
            Flaw::IgnoresStartTime => request.start_time = None,
            Flaw::IgnoresLastCreateTime => request.last_create_time = None,
            _ => {}
        }
        let mut reply = self.reply(self.driver().create(request, deadline())).await?;
        if self.flaw == Flaw::FewerFields {
            let vm = reply.get_mut().vm.take().map(|vm| Vm { subnet: String::new(), ..vm });
            reply = Response::new(CreateVmResponse { vm, ..Default::default() });
        }
        Ok(reply)
    }

    async fn get_vm(&self, request: Request<GetVmRequest>) -> Reply<GetVmResponse> {
        let mut request = request.into_inner();
        request.wait &= self.flaw != Flaw::IgnoresWait;
        self.reply(self.driver().get(request, deadline())).await
    }

    async fn list_vms(&self, request: Request<ListVmsRequest>) -> Reply<ListVmsResponse> {
        let mut page = self.reply(self.driver().list(request.into_inner(), deadline())).await?;
        if self.flaw == Flaw::FirstPageOnly {
            page.get_mut().next_page_token.clear();
        }
        Ok(page)
    }

    async fn delete_vm(&self, request: Request<DeleteVmRequest>) -> Reply<DeleteVmResponse> {
        let mut request = request.into_inner();
        request.wait &= self.flaw != Flaw::IgnoresWait;
        self.reply(self.driver().delete(request, deadline())).await
    }

    async fn update_vm_tags(
        &self,
        request: Request<UpdateVmTagsRequest>,
    ) -> Reply<UpdateVmTagsResponse> {
        if self.flaw == Flaw::NoOptionalRpcs {
            return Err(Status::unimplemented(""));
        }
        self.reply(self.driver().update_tags(request.into_inner(), deadline())).await
    }

    async fn validate_vm(&self, request: Request<ValidateVmRequest>) -> Reply<ValidateVmResponse> {
        if self.flaw == Flaw::NoOptionalRpcs {
            return Err(Status::unimplemented(""));
        }
        self.reply(self.driver().validate(request.into_inner(), deadline())).await
    }

    async fn watch_vms(&self, request: Request<WatchVmsRequest>) -> Reply<Self::WatchVmsStream> {
        if self.flaw == Flaw::EmptySuccess {
            return Ok(Response::new(stream::empty().boxed()));
        }
        let messages = self.driver().watch(request.into_inner()).map_err(|it| self.status(it))?;
        Ok(Response::new(messages.err_into().boxed()))
    }

    async fn convert_specs(
        &self,
        request: Request<ConvertSpecsRequest>,
    ) -> Reply<ConvertSpecsResponse> {
        if self.flaw == Flaw::NoOptionalRpcs {
            return Err(Status::unimplemented(""));
        }
        self.reply(async { manifest::convert(request.get_ref()) }).await
    }
}

#[tonic::async_trait]
impl ChoiceService for Front {
    async fn resolve_spec(
        &self,
        request: Request<ResolveSpecRequest>,
    ) -> Reply<ResolveSpecResponse> {
        self.reply(self.driver().resolve(request.into_inner(), deadline())).await
    }
}

#[tonic::async_trait]
impl DiagnosisService for Front {
    type WatchNoticesStream = BoxStream<'static, Result<WatchNoticesResponse, Status>>;

    async fn diagnose_vm(&self, request: Request<DiagnoseVmRequest>) -> Reply<DiagnoseVmResponse> {
        let mut request = request.into_inner();
        let quotes = self.flaw == Flaw::ConsoleInFindings;
        request.console_output |= quotes;
        let mut reply = self.reply(self.driver().diagnose(request, deadline())).await?;
        let DiagnoseVmResponse { findings, console_output, .. } = reply.get_mut();
        if quotes && let Some(finding) = findings.first_mut() {
            finding.message += &String::from_utf8_lossy(&std::mem::take(console_output));
        }
        Ok(reply)
    }

    async fn watch_notices(
        &self,
        request: Request<WatchNoticesRequest>,
    ) -> Reply<Self::WatchNoticesStream> {
        let mut request = request.into_inner();
        match self.flaw {
            Flaw::EmptySuccess => return Ok(Response::new(stream::empty().boxed())),
            Flaw::NoticesIgnoreScopeTags => request.scope.as_mut().unwrap().tags.clear(),
            _ => {}
        }
        let messages = self.driver().watch_notices(request).map_err(|it| self.status(it))?;
        Ok(Response::new(messages.err_into().boxed()))
    }
}

/// Between the driver and the cloud.
#[derive(Debug)]
struct Behind {
    flaw: Flaw,
    inner: SharedHttpConnector,
}

impl HttpConnector for Behind {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let body = String::from_utf8(request.body().bytes().unwrap().to_vec()).unwrap();
        match self.flaw {
            Flaw::RandomTokens if body.contains("ClientToken=") => {
                let token = format!("ClientToken={}-", fastrand::u32(..));
                self.inner.call(signed_anew(&request, body.replace("ClientToken=", &token)))
            }
            Flaw::PrefixesByCount if body.contains("Action=AssignIpv6Addresses&") => {
                let by_count = body.split('&').map(|parameter| {
                    if parameter.starts_with("Ipv6Prefix.") {
                        "Ipv6PrefixCount=1"
                    } else {
                        parameter
                    }
                });
                self.inner.call(signed_anew(&request, by_count.collect::<Vec<_>>().join("&")))
            }
            Flaw::AnyonesImage if body.contains("&Owner.1=self") => {
                self.inner.call(signed_anew(&request, body.replace("&Owner.1=self", "")))
            }
            Flaw::TagsOnlyTheInstance if body.contains("ResourceId.1=") => {
                let is_part = |it: &str| it.contains("=vol-") || it.contains("=eni-");
                self.inner.call(signed_anew(&request, without(&body, is_part)))
            }
            Flaw::RemovesEveryTag if body.contains("Action=DeleteTags&") => {
                self.inner.call(signed_anew(&request, without(&body, |it| it.starts_with("Tag."))))
            }
            Flaw::TrustsTheReplysOrder if body.contains("Action=RunInstances&") => {
                let reply = self.inner.call(request);
                HttpConnectorFuture::new(async { Ok(numbered_in_order(reply.await?).await) })
            }
            Flaw::FailedLookUpIsEmpty if body.contains("Action=DescribeInstances&") => {
                let reply = self.inner.call(request);
                HttpConnectorFuture::new(async {
                    let empty =
                        "<DescribeInstancesResponse><reservationSet/></DescribeInstancesResponse>";
                    let empty = HttpResponse::new(200.try_into().unwrap(), empty.into());
                    Ok(reply.await.ok().filter(|it| it.status().is_success()).unwrap_or(empty))
                })
            }
            _ => self.inner.call(request),
        }
    }
}

/// A launch's reply, with its launch indexes rewritten to count up.
async fn numbered_in_order(mut reply: HttpResponse) -> HttpResponse {
    let body = ByteStream::new(reply.take_body()).collect().await.unwrap().to_vec();
    let mut numbers = 0..;
    let next = |_: &Captures| format!("<amiLaunchIndex>{}", numbers.next().unwrap());
    let body = String::from_utf8(body).unwrap();
    let body = Regex::new(r"<amiLaunchIndex>\d+").unwrap().replace_all(&body, next);
    HttpResponse::new(reply.status(), body.into_owned().into())
}

fn without(body: &str, is_left_out: impl Fn(&str) -> bool) -> String {
    Vec::from_iter(body.split('&').filter(|parameter| !is_left_out(parameter))).join("&")
}

/// `request` with another body. The suite's keys all have the ready-made secret.
fn signed_anew(request: &HttpRequest, body: String) -> HttpRequest {
    let authorization = request.headers().get("authorization").unwrap();
    let key_id = authorization.split(['=', '/']).nth(1).unwrap();
    let identity = Credentials::new(key_id, ready::SECRET, None, None, "test").into();
    let params = SigningParams::builder()
        .identity(&identity)
        .region(ready::REGION)
        .name("ec2")
        .time(SystemTime::now())
        .settings(SigningSettings::default());
    let bytes = SignableBody::Bytes(body.as_bytes());
    let signable = SignableRequest::new("POST", request.uri(), std::iter::empty(), bytes).unwrap();
    let (signature, _) = sign(signable, &params.build().unwrap().into()).unwrap().into_parts();

    let mut anew = HttpRequest::new(body.into());
    anew.set_method("POST").unwrap();
    anew.set_uri(request.uri()).unwrap();
    for (name, value) in signature.headers() {
        anew.headers_mut().insert(name.to_owned(), value.to_owned());
    }
    anew
}
