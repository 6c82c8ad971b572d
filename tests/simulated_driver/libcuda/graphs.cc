// Graphs, into which XLA gathers a program's kernels. Like a kernel, a graph computes nothing.
#include <algorithm>
#include <deque>

#include "driver.h"

using namespace simulated;

struct CUgraphNode_st {
  CUgraphNodeType type;
};

struct CUgraph_st {
  std::deque<CUgraphNode_st> nodes;
};

struct CUgraphExec_st {};

CUgraphNode simulated::AddNode(CUgraph graph, CUgraphNodeType type) {
  return &graph->nodes.emplace_back(CUgraphNode_st{type});
}

namespace {

CUresult ListNodes(const char* function, CUgraph graph, CUgraphNode* nodes, size_t* count) {
  *count = nodes ? std::min(*count, graph->nodes.size()) : graph->nodes.size();
  for (size_t i = 0; nodes && i < *count; ++i) nodes[i] = &graph->nodes[i];
  return Call(function);
}

}  // namespace

CUresult cuGraphCreate(CUgraph* graph, unsigned) {
  *graph = new CUgraph_st;
  return Call(__func__);
}

CUresult cuGraphDestroy(CUgraph graph) {
  delete graph;
  return Call(__func__);
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  return ListNodes(__func__, graph, nodes, count);
}

// No edges are kept, so every node is a root.
CUresult cuGraphGetRootNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  return ListNodes(__func__, graph, nodes, count);
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType* type) {
  *type = node->type;
  return Call(__func__);
}

CUresult cuGraphAddEmptyNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t) {
  *node = AddNode(graph, CU_GRAPH_NODE_TYPE_EMPTY);
  return Call(__func__);
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t,
                              const CUDA_KERNEL_NODE_PARAMS*) {
  *node = AddNode(graph, CU_GRAPH_NODE_TYPE_KERNEL);
  return Call(__func__);
}

CUresult cuGraphAddMemcpyNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t,
                              const CUDA_MEMCPY3D*, CUcontext) {
  *node = AddNode(graph, CU_GRAPH_NODE_TYPE_MEMCPY);
  return Call(__func__);
}

CUresult cuGraphAddMemsetNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t,
                              const CUDA_MEMSET_NODE_PARAMS*, CUcontext) {
  *node = AddNode(graph, CU_GRAPH_NODE_TYPE_MEMSET);
  return Call(__func__);
}

CUresult cuGraphAddChildGraphNode(CUgraphNode* node, CUgraph graph, const CUgraphNode*, size_t,
                                  CUgraph) {
  *node = AddNode(graph, CU_GRAPH_NODE_TYPE_GRAPH);
  return Call(__func__);
}

CUresult cuGraphAddNode_v2(CUgraphNode* node, CUgraph graph, const CUgraphNode*,
                           const CUgraphEdgeData*, size_t, CUgraphNodeParams* parameters) {
  // A conditional node would need its bodies run, and what they decide is never computed.
  if (parameters->type == CU_GRAPH_NODE_TYPE_CONDITIONAL) return CUDA_ERROR_NOT_SUPPORTED;
  *node = AddNode(graph, parameters->type);
  return Call(__func__);
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode, CUkernelNodeAttrID,
                                       const CUkernelNodeAttrValue*) {
  return Call(__func__);
}

CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph, unsigned long long) {
  *executable = new CUgraphExec_st;
  return Call(__func__);
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  delete executable;
  return Call(__func__);
}

CUresult cuGraphExecNodeSetParams(CUgraphExec, CUgraphNode, CUgraphNodeParams*) {
  return Call(__func__);
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec, CUgraphNode, const CUDA_KERNEL_NODE_PARAMS*) {
  return Call(__func__);
}

CUresult cuGraphExecMemcpyNodeSetParams(CUgraphExec, CUgraphNode, const CUDA_MEMCPY3D*, CUcontext) {
  return Call(__func__);
}

CUresult cuGraphExecMemsetNodeSetParams(CUgraphExec, CUgraphNode, const CUDA_MEMSET_NODE_PARAMS*,
                                        CUcontext) {
  return Call(__func__);
}

CUresult cuGraphExecChildGraphNodeSetParams(CUgraphExec, CUgraphNode, CUgraph) {
  return Call(__func__);
}

CUresult cuDeviceGraphMemTrim(CUdevice) { return Call(__func__); }
