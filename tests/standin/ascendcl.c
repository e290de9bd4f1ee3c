unsigned standin_timeout_s = 1091;

int aclrtSetOpExecuteTimeOut(unsigned seconds) {
  standin_timeout_s = seconds;
  return 0;
}
