"""Creates, lists and deletes a VM from Python, with no proto files and no generated code.

    pip install grpcio grpcio-reflection
    vmdriver serve --mock &
    python examples/client.py 127.0.0.1:50051    # or unix:///path

The messages' types come from the driver itself, by gRPC reflection.
"""

import sys
from typing import Any

import grpc
from google.protobuf import descriptor_pool, json_format, message_factory
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

Json = dict[str, Any]

SERVICE = "vmdriver.v1.DriverService"
# These exist in the account of `vmdriver serve --mock`.
SPEC: Json = {
    "image": "ami-0123456789abcdef0",
    "instanceType": "m5.large",
    "subnet": "subnet-0123456789abcdef0",
}


class DriverError(Exception):
    """A failed call. `detail` is the driver's vmdriver.v1.Error: who must act, and how."""

    def __init__(self, detail: Json) -> None:
        super().__init__(detail["message"])
        self.detail = detail


class Driver:
    """Calls the driver with requests and replies in protobuf's JSON form."""

    def __init__(self, channel: grpc.Channel) -> None:
        self.channel = channel
        self.types = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(channel))

    def call(self, name: str, request: Json) -> Json:
        method = self.types.FindServiceByName(SERVICE).methods_by_name[name]
        message = message_factory.GetMessageClass(method.input_type)()
        json_format.ParseDict(request, message)
        send = self.channel.unary_unary(f"/{SERVICE}/{name}")
        try:
            reply = send(message.SerializeToString(), timeout=60)
        except grpc.RpcError as failure:
            status = dict(failure.trailing_metadata()).get("grpc-status-details-bin")
            for detail in self.decode("google.rpc.Status", status or b"").details:
                if detail.TypeName() == "vmdriver.v1.Error":
                    error = self.decode(detail.TypeName(), detail.value)
                    raise DriverError(json_format.MessageToDict(error)) from failure
            raise  # The call never reached the driver.
        return dict(json_format.MessageToDict(self.decode(method.output_type.full_name, reply)))

    def decode(self, type_name: str, data: bytes) -> Any:
        descriptor = self.types.FindMessageTypeByName(type_name)
        return message_factory.GetMessageClass(descriptor).FromString(data)


def connect(address: str) -> grpc.Channel:
    # On a Unix socket, gRPC would send the path as the HTTP/2 authority, which is not valid.
    options = [("grpc.default_authority", "localhost")]
    return grpc.insecure_channel(address, options, grpc.Compression.Gzip)


def tour(driver: Driver) -> None:
    scope = {"cluster": "python"}
    vm = {"scope": scope, "name": "worker-1", "wait": True}

    created = driver.call("CreateVm", vm | {"spec": SPEC})["vm"]
    print("created", created["name"], created["state"], created["providerId"])
    listed = driver.call("ListVms", {"scope": scope})["vms"]
    print("listed", *(each["name"] for each in listed))

    try:
        wrong = SPEC | {"instanceProfile": "no-such-profile"}
        driver.call("CreateVm", vm | {"name": "worker-2", "spec": wrong})
    except DriverError as error:
        facts = ("code", "retry", "reason", "field", "remedy")
        print("refused", *(error.detail[fact] for fact in facts))

    driver.call("DeleteVm", vm | {"providerId": created["providerId"]})
    print("deleted", created["name"])


def main() -> None:
    with connect(sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:50051") as channel:
        tour(Driver(channel))


if __name__ == "__main__":
    main()
