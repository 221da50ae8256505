// <linux/kfd_ioctl.h> includes <drm/drm.h>, which Debian keeps under another name.
#include <libdrm/drm.h>
