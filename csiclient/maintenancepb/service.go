// Package maintenancepb has the calls with which a plugin repairs or empties a volume, for which CSI has none.
package maintenancepb

import (
	"context"

	"google.golang.org/grpc"
)

const serviceName = "stowage.maintenance.v1.Maintenance"

// The full names of the calls.
const (
	RepairMethod = "/" + serviceName + "/Repair"
	EraseMethod  = "/" + serviceName + "/Erase"
)

// Server is a plugin's side of the calls.
type Server interface {
	Repair(context.Context, *RepairRequest) (*RepairResponse, error)
	Erase(context.Context, *EraseRequest) (*EraseResponse, error)
}

// Register adds the calls to a plugin's gRPC server.
func Register(to grpc.ServiceRegistrar, server Server) {
	to.RegisterService(&grpc.ServiceDesc{
		ServiceName: serviceName, HandlerType: (*Server)(nil),
		Methods: []grpc.MethodDesc{method("Repair", server.Repair), method("Erase", server.Erase)},
	}, server)
}

func method[Request, Response any](name string, call func(context.Context, *Request) (*Response, error)) grpc.MethodDesc {
	handle := func(server any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		request := new(Request)
		if err := decode(request); err != nil {
			return nil, err
		}
		if intercept == nil {
			return call(ctx, request)
		}
		info := &grpc.UnaryServerInfo{Server: server, FullMethod: "/" + serviceName + "/" + name}
		return intercept(ctx, request, info, func(ctx context.Context, _ any) (any, error) { return call(ctx, request) })
	}
	return grpc.MethodDesc{MethodName: name, Handler: handle}
}
