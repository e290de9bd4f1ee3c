unsigned standin_timeout_s = 1091;

int aclrtSetOpExecuteTimeOut(unsigned seconds) {
  standin_timeout_s = seconds;
  return 0;
}

int standin_last_error;

int aclrtGetLastError(int level) {
  const int error = level ? 107000 : standin_last_error;
  standin_last_error = 0;
  return error;
}
