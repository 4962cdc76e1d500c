// A kernel works on a buffer of OpenGL's. It needs no display, and exits with 77 where there is no EGL.
#include <dlfcn.h>

#include "../features/feature.cuh"

extern "C" cudaError_t cudaGraphicsGLRegisterBuffer(cudaGraphicsResource_t *, unsigned, unsigned);

enum { PLATFORM_DEVICE = 0x313F, OPENGL_API = 0x30A2, ARRAY_BUFFER = 0x8892, DYNAMIC_DRAW = 0x88E8 };

// The headers are left out, since every argument here is an integer or a pointer.
template <class... Arguments>
static void *gl(const char *name, Arguments... arguments) {
  void *library = dlopen("libEGL.so.1", RTLD_NOW);
  void *function = library ? ((void *(*)(const char *))dlsym(library, "eglGetProcAddress"))(name) : nullptr;
  if (!function) exit(77);
  return ((void *(*)(Arguments...))function)(arguments...);
}

void run() {
  void *device = nullptr;
  int count = 0;
  gl("eglQueryDevicesEXT", 1, &device, &count);
  if (count == 0) exit(77);
  void *display = gl("eglGetPlatformDisplayEXT", PLATFORM_DEVICE, device, nullptr);
  gl("eglInitialize", display, nullptr, nullptr);
  gl("eglBindAPI", OPENGL_API);
  gl("eglMakeCurrent", display, nullptr, nullptr, gl("eglCreateContext", display, nullptr, nullptr, nullptr));
  unsigned buffer = 0, values[N];
  randomise(values);
  gl("glGenBuffers", 1, &buffer);
  gl("glBindBuffer", ARRAY_BUFFER, buffer);
  gl("glBufferData", ARRAY_BUFFER, BYTES, values, DYNAMIC_DRAW);

  cudaGraphicsResource_t resource;
  void *mapped;
  size_t size;
  CHECK(cudaGraphicsGLRegisterBuffer(&resource, buffer, 0));
  CHECK(cudaGraphicsMapResources(1, &resource));
  CHECK(cudaGraphicsResourceGetMappedPointer(&mapped, &size, resource));
  mix<<<ALL(0)>>>((unsigned *)mapped, rand());
  CHECK(cudaGraphicsUnmapResources(1, &resource));
  gl("glGetBufferSubData", ARRAY_BUFFER, 0L, BYTES, values);
  show(values);
}
